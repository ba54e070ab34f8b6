package relay_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

const passingLine = "passing through unguarded"

// createdFor lists what antidote has made for a queue.
func (f *fixture) createdFor(queue string) (names []string) {
	for _, name := range f.Node.QueuesUnder(f.t, f.Prefix) {
		if strings.HasSuffix(name, queue) {
			names = append(names, name)
		}
	}
	return names
}

// expectBrokersOwnRetries fails a message more often than any policy here allows.
func expectBrokersOwnRetries(t *testing.T, ch *amqp.Channel, queue string) {
	t.Helper()
	must(t, ch.Publish("", queue, false, false, amqp.Publishing{MessageId: "a"}))
	deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
	must(t, err)
	for n := range 6 {
		d := take(t, deliveries, "a")[0]
		expect(t, "the attempt and the flag", []any{attempt(d), d.Redelivered}, []any{1, n > 0})
		must(t, d.Nack(false, true))
	}
	must(t, next(t, deliveries).Ack(false))
}

func TestQueuesThatCannotBeGuardedPassThroughAndGainNothing(t *testing.T) {
	f := classic(t, "--receive-retry-count=0 --max-retry-cycles=0")
	for _, c := range []struct {
		why                   string
		exclusive, autoDelete bool
		arguments             amqp.Table
	}{
		{"exclusive", true, false, nil},
		{"auto-delete", false, true, nil},
		{"x-expires", false, false, amqp.Table{"x-expires": int32(60_000)}},
	} {
		for _, onTheWire := range []bool{true, c.exclusive} {
			ch, name := f.channel(), fmt.Sprint(f.Name, c.why, time.Now().UnixNano())
			declaring := map[bool]*amqp.Channel{true: ch, false: f.AMQP(t)}[onTheWire]
			_, err := declaring.QueueDeclare(name, true, c.autoDelete, c.exclusive, false, c.arguments)
			must(t, err)
			expectBrokersOwnRetries(t, ch, name)
			_, err = ch.Consume(name, "", false, false, false, false, nil)
			must(t, err)
			expect(t, "log lines on "+name, f.logged(passingLine, name), 1)
			expect(t, "created for "+name, f.createdFor(name), nil)
			_, err = ch.QueueDelete(name, false, false, false)
			must(t, err)
		}
	}
}

func TestGlobChoosesTheQueuesToGuard(t *testing.T) {
	t.Parallel()
	q := testbroker.NewQueue(t, testbroker.Classic)
	f := start(t, q, "--receive-retry-count=0 --max-retry-cycles=0 --queue=?"+q.Name[1:len(q.Name)-1]+"*")
	other := f.Another(t)
	ch := f.channel()
	expectBrokersOwnRetries(t, ch, other.Name)
	f.awaitLog(passingLine, "does not list")
	expect(t, "created for the other queue", f.createdFor(other.Name), nil)

	f.publish("a")
	// An empty name stands for the queue that was declared last.
	_, err := ch.QueueDeclarePassive(f.Name, true, false, false, false, nil)
	must(t, err)
	must(t, get(t, ch, "", "a").Nack(false, true))
	f.awaitCounts(broker.Counts{Dead: 1})
}

func TestBrokersErrorsArriveExactly(t *testing.T) {
	f := classic(t, "")
	for name, misuse := range map[string]func(*amqp.Channel, amqp.Delivery) error{
		"second ack":          func(_ *amqp.Channel, d amqp.Delivery) error { return errors.Join(d.Ack(false), d.Ack(false)) },
		"unknown tag":         func(ch *amqp.Channel, _ amqp.Delivery) error { return ch.Nack(99, true, true) },
		"recover, no requeue": func(ch *amqp.Channel, _ amqp.Delivery) error { return ch.Recover(false) }, //nolint:staticcheck // apps still send it
		"commit, no select":   func(ch *amqp.Channel, _ amqp.Delivery) error { return ch.TxCommit() },
		"missing queue": func(ch *amqp.Channel, _ amqp.Delivery) error {
			_, _, err := ch.Get("no-such-queue", false)
			return err
		},
		"tag in use": func(ch *amqp.Channel, _ amqp.Delivery) error {
			_, err := ch.Consume(f.Name, "app", false, false, false, false, nil)
			return err
		},
	} {
		var errs []*amqp.Error
		for _, url := range []string{f.URL, f.through(f.URL)} {
			ch := open(t, dial(t, url))
			closed := ch.NotifyClose(make(chan *amqp.Error, 1))
			f.publish("a")
			_ = misuse(ch, next(t, f.consume(ch, 1)))
			errs = append(errs, next(t, closed))
		}
		expect(t, name, errs[1], errs[0])
	}
}

func TestPublishingWorksBesideAGuardedConsumer(t *testing.T) {
	f := classic(t, "--receive-retry-count=0 --max-retry-cycles=1 --retry-cycle-delay=1ms")
	ch := f.channel()
	must(t, ch.Confirm(false))
	returns := ch.NotifyReturn(make(chan amqp.Return, 1))
	replies, err := ch.Consume("amq.rabbitmq.reply-to", "", true, false, false, false, nil)
	must(t, err)
	requests := f.consume(ch, 4)

	// Large publishes are in progress while the relay sends acks of its own.
	const n = 20
	body := make([]byte, 1<<20)
	go func() {
		for d := range requests {
			if attempt(d) == 1 {
				_ = d.Nack(false, true)
			} else if ch.Publish("", d.ReplyTo, false, false, amqp.Publishing{Body: d.Body}) == nil {
				_ = d.Ack(false)
			}
		}
	}()
	for range n {
		must(t, ch.Publish("", f.Name, false, false, amqp.Publishing{ReplyTo: "amq.rabbitmq.reply-to", Body: body}))
	}
	for range n {
		expect(t, "the reply's size", len(next(t, replies).Body), len(body))
	}
	f.awaitOutcomes(n, n, 0)

	confirm, err := ch.PublishWithDeferredConfirm("", "no-such-queue", true, false, amqp.Publishing{Body: []byte("back")})
	must(t, err)
	returned := next(t, returns)
	expect(t, "the return", []any{returned.ReplyText, string(returned.Body)}, []any{"NO_ROUTE", "back"})
	expect(t, "the confirm and its number", []any{confirm.Wait(), confirm.DeliveryTag}, []any{true, uint64(2*n + 1)})
	f.finish(broker.Counts{})
}

func TestBlockedNoticeAndOtherVhostsPassThrough(t *testing.T) {
	t.Parallel()
	node := testbroker.PrivateRabbit(t)
	f := start(t, node.NewQueue(t, testbroker.Classic), "--receive-retry-count=0 --max-retry-cycles=0")
	node.Ctl(t, "eval", `rabbit_vhost:add(<<"other">>, <<"test">>),
		rabbit_auth_backend_internal:set_permissions(<<"guest">>, <<"other">>, <<".*">>, <<".*">>, <<".*">>, <<"test">>).`)
	ch := open(t, dial(t, f.through(f.URL)+"other"))
	_, err := ch.QueueDeclare(f.Name, true, false, false, false, nil)
	must(t, err)
	expectBrokersOwnRetries(t, ch, f.Name)
	f.awaitLog(passingLine, `vhost "other"`)

	conn := dial(t, f.through(f.URL))
	notices := conn.NotifyBlocked(make(chan amqp.Blocking, 2))
	ch = open(t, conn)
	deliveries := f.consume(ch, 1)
	node.Ctl(t, "set_vm_memory_high_watermark", "0")
	must(t, ch.Publish("", f.Name, false, false, amqp.Publishing{MessageId: "a"}))
	expect(t, "the first notice", next(t, notices), amqp.Blocking{Active: true, Reason: "low on memory"})
	node.Ctl(t, "set_vm_memory_high_watermark", "0.6")
	expect(t, "the second notice", next(t, notices), amqp.Blocking{})
	take(t, deliveries, "a")
}

func TestObservingChangesNothingAndSaysWhatWouldHappen(t *testing.T) {
	eachKind(t, "--observe --receive-retry-count=1 --max-retry-cycles=1 --queue-disable-mode=pause --queue-disable-after=2", func(t *testing.T, f *fixture) {
		ch := f.channel()
		expectBrokersOwnRetries(t, ch, f.Name)
		f.awaitMetric(`observed_attempts_total{outcome="success"`, 1)
		f.awaitMetric(`observed_attempts_total{outcome="failure"`, 6)
		for action, want := range map[string]int{"retry": 2, "delay": 1, "dead-letter": 1, "spare": 2, "pause": 0} {
			f.awaitMetric(fmt.Sprintf("observed_actions_total{action=%q", action), want)
		}
		expect(t, "log lines", f.logged("would dead-letter the message", "message_id:a"), 1)
		must(t, ch.Close())

		f.publish("b", "c", "d")
		ch = f.channel()
		must(t, ch.Tx())
		held := take(t, f.consume(ch, 3), "b", "c", "d")
		must(t, held[2].Ack(true))
		must(t, ch.TxRollback())
		must(t, errors.Join(held[0].Reject(false), held[1].Reject(false), ch.TxCommit(), ch.Close()))
		f.awaitMetric(`observed_attempts_total{outcome="loss"`, 1)
		f.awaitMetric(`observed_attempts_total{outcome="success"`, 1)
		f.awaitMetric(`observed_actions_total{action="pause"`, 1)
		expect(t, "created", f.Node.QueuesUnder(t, f.Prefix), nil)
	})
}

func TestObservingGroupsMessagesByAHeader(t *testing.T) {
	f := classic(t, "--observe --queue-disable-mode=pause --queue-disable-after=2 --group-by=header:tenant")
	for i, tenant := range []string{"north", "south", "north", "south"} {
		f.Publish(t, testbroker.Message{ID: fmt.Sprint(tenant, i), Headers: map[string]string{"Tenant": tenant}})
	}
	held := take(t, f.consume(f.channel(), 4), "north0", "south1", "north2", "south3")
	must(t, errors.Join(held[0].Ack(false), held[1].Nack(false, true), held[2].Ack(false), held[3].Nack(false, true)))
	f.awaitLog("would pause the group", "group:south")
}
