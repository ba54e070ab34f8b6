package relay_test

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// limited returns a quorum queue that drops a message at its 21st return, with 20 messages in it.
func limited(t *testing.T, node *testbroker.RabbitNode) (q *testbroker.Queue, ids []string) {
	q = node.NewQueue(t, testbroker.Quorum)
	node.SetPolicy(t, q.Name, `{"delivery-limit": 20}`)
	for i := range 20 {
		ids = append(ids, fmt.Sprint("order-", i))
		q.Publish(t, testbroker.Message{ID: ids[i]})
	}
	return q, ids
}

// runShortWorkers has 44 workers in turn ask for messages, and hang up without waiting for one.
func (f *fixture) runShortWorkers() {
	f.t.Helper()
	for run := range 44 {
		c := f.logInRaw(0)
		if run%4 == 3 {
			c.send(string(wire.Get{Queue: f.Name}.Append(nil, 1)))
		} else {
			c.send(string(wire.Consume{Queue: f.Name}.Append(nil, 1)))
		}
		c.send(string(wire.Close{Code: 200}.Append(nil, 0)))
		for method := wire.Method(0); method != wire.ConnectionCloseOk; {
			frame, err := c.frames.Next(wire.MaxFrame)
			must(f.t, err)
			method, _ = frame.Method()
		}
		must(f.t, c.Close())
	}
}

// expectAll acks messages until each of these has come, and returns how many came as redelivered.
func expectAll(t *testing.T, deliveries <-chan amqp.Delivery, ids []string) (redelivered int) {
	t.Helper()
	for seen := map[string]bool{}; len(seen) < len(ids); {
		d := next(t, deliveries)
		must(t, d.Ack(false))
		if seen[d.MessageId] = true; d.Redelivered {
			redelivered++
		}
	}
	return redelivered
}

func TestShortRunsUnderAQueueLimitLoseNothing(t *testing.T) {
	t.Parallel()
	node := testbroker.PrivateRabbit(t)

	for name, named := range map[string]bool{"before the guard is found": false, "while a named queue's guard starts": true} {
		t.Run(name, func(t *testing.T) {
			q, ids := limited(t, node.RabbitNode)
			lift := node.LimitQueues(t, 0)
			f := start(t, q, map[bool]string{true: "--queue=" + q.Name}[named])
			f.runShortWorkers()
			deliveries := f.consume(f.channel(), 20)
			lift()
			expectAll(t, deliveries, ids)
		})
	}

	t.Run("once a copy is refused", func(t *testing.T) {
		q, ids := limited(t, node.RabbitNode)
		f := start(t, q, "--receive-retry-count=0 --retry-cycle-delay=50ms")
		ch := f.channel()
		failing := next(t, f.consume(ch, 1))
		lift := node.LimitQueues(t, 0)
		must(t, failing.Nack(false, true))
		f.awaitLog("holding back: the broker has not taken a copy, so the original stays", "")
		must(t, ch.Close())
		// The guard tries the copy again after the original has gone back to the broker.
		tries := f.metric("copies_refused_total{")
		testbroker.Eventually(t, "more tries at the copy", func() bool { return f.metric("copies_refused_total{") >= tries+2 })
		f.runShortWorkers()
		deliveries := f.consume(f.channel(), 20)
		lift()
		if n := expectAll(t, deliveries, ids); n > 2 {
			t.Errorf("%d messages came as redelivered, want only the refused one and its copy", n)
		}
	})
}

func TestShortRunsTakeNothingFromAQueueThatIsDisabled(t *testing.T) {
	t.Parallel()
	q, ids := limited(t, testbroker.SharedRabbit(t))
	f := start(t, q, "--queue="+q.Name)
	f.awaitLog("guarding the queue", "")
	f.setDisabled(true)
	f.runShortWorkers()
	ch := f.channel()
	get(t, ch, f.Name, "")
	deliveries, err := ch.Consume(f.Name, "", false, false, false, false, nil)
	must(t, err)
	expectQuiet(t, deliveries)
	expect(t, "messages still in the queue", f.Depth(t), len(ids))
	f.setDisabled(false)
	expect(t, "messages that came as redelivered", expectAll(t, deliveries, ids), 0)
}

func TestShortRunsTakeNothingWhileTheSidecarLacksARight(t *testing.T) {
	t.Parallel()
	q, ids := limited(t, testbroker.SharedRabbit(t))
	user := q.Node.AddUser(t, testbroker.Permissions{Configure: "^$", Write: ".*", Read: ".*"})
	f := start(t, q, "--broker="+user.URL)
	f.runShortWorkers()
	ch := f.channel()
	f.consume(ch, 20)
	must(t, ch.Cancel("app", false))
	deliveries := f.consume(ch, 20)
	f.awaitLog("cannot guard the queue yet, so its consumer gets nothing", f.Name)
	expect(t, "messages still in the queue", f.Depth(t), len(ids))
	q.Node.SetPermissions(t, user, testbroker.Permissions{Configure: ".*", Write: ".*", Read: ".*"})
	expect(t, "messages that came as redelivered", expectAll(t, deliveries, ids), 0)
}

func TestLoginThatMayNotReadIsRefusedByAQueueThatIsDisabled(t *testing.T) {
	f := classic(t, "")
	f.putFirstInLine("a")
	f.setDisabled(true)
	conn := dial(t, f.through(f.Node.AddUser(t, testbroker.Permissions{Configure: ".*", Write: ".*", Read: "^$"}).URL))
	_, consuming := open(t, conn).Consume(f.Name, "", false, false, false, false, nil)
	_, _, getting := open(t, conn).Get(f.Name, false)
	expect(t, "the refusals", strings.Count(fmt.Sprint(consuming, getting), "ACCESS_REFUSED"), 2)
}

func TestTheFirstConsumeOfAQueueIsRefusedAsTheBrokerWould(t *testing.T) {
	f := classic(t, "")
	_, err := f.AMQP(t).Consume(f.Name, "", false, true, false, false, nil)
	must(t, err)
	_, direct := f.AMQP(t).Consume(f.Name, "", false, true, false, false, nil)

	// If the guard is slow to start, the app is answered first, and the refusal then closes the channel.
	ch := f.channel()
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	_, _ = ch.Consume(f.Name, "", false, true, false, false, nil)
	expect(t, "the refusal", fmt.Sprint(next(t, closed)), fmt.Sprint(direct))
}

func TestAppMayOpenTheChannelThatChecksItsAccess(t *testing.T) {
	f := classic(t, "")
	f.publish("a")
	const highest = 9
	c := f.logInRaw(0)
	c.send(string(wire.Consume{Queue: f.Name}.Append(nil, 1)) + string(wire.AppendMethod(nil, highest, wire.ChannelOpen, 0)))
	c.await(wire.ChannelOpenOk)
	c.await(wire.BasicConsumeOk)
	c.await(wire.BasicDeliver)
	c.send(string(wire.Qos{}.Append(nil, highest)))
	c.await(wire.BasicQosOk)
}

func TestAppWithNoChannelToSpareIsGuarded(t *testing.T) {
	t.Parallel()
	expectGuarded := func(f *fixture, ch *amqp.Channel) {
		f.publish("a")
		must(f.t, next(f.t, f.consume(ch, 1)).Reject(false))
		f.awaitCounts(broker.Counts{Dead: 1})
	}
	t.Run("by its own limit", func(t *testing.T) {
		f := classic(t, "")
		conn, err := amqp.DialConfig(f.through(f.URL), amqp.Config{ChannelMax: 1})
		must(t, err)
		defer conn.Close()
		expectGuarded(f, open(t, conn))
	})
	t.Run("by its user's limit", func(t *testing.T) {
		f := classic(t, "")
		newUser := func() string {
			user := f.Node.AddUser(t, testbroker.Permissions{Configure: ".*", Write: ".*", Read: ".*"})
			f.Node.LimitChannels(t, user, 1)
			return f.through(user.URL)
		}
		// The broker counts a user's channels a moment after they open.
		url := newUser()
		ch := open(t, dial(t, url))
		testbroker.Eventually(t, "the limit to be met", func() bool {
			conn := dial(t, url)
			defer conn.Close()
			_, err := conn.Channel()
			return err != nil
		})
		_, err := ch.Consume(f.Name, "", false, false, false, false, nil)
		expect(t, "the first connection meets the limit", strings.Contains(fmt.Sprint(err), "NOT_ALLOWED"), true)
		expectGuarded(f, open(t, dial(t, newUser())))
	})
}
