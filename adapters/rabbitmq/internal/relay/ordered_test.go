package relay_test

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

const ordered = "--ordered"

// consumers returns how many the broker has on the queue.
func (f *fixture) consumers() int {
	f.t.Helper()
	found, err := f.AMQP(f.t).QueueDeclarePassive(f.Name, false, false, false, false, nil)
	must(f.t, err)
	return found.Consumers
}

func TestAnOrderedQueueIsReadByItsGuardAlone(t *testing.T) {
	eachKind(t, ordered, func(t *testing.T, f *fixture) {
		f.publish("a", "b", "c")
		ch := f.channel()
		deliveries := f.consume(ch, 8)
		other, err := f.channel().Consume(f.Name, "", false, false, false, false, nil)
		must(t, err)
		for _, id := range []string{"a", "b", "c"} {
			var d amqp.Delivery
			select {
			case d = <-deliveries:
			case d = <-other:
			}
			expect(t, "the message, and whether it is marked", []any{d.MessageId, d.Redelivered}, []any{id, false})
			expect(t, "the broker's consumers", f.consumers(), 1)
			must(t, d.Ack(false))
		}
		f.awaitOutcomes(3, 0, 0)
		f.finish(broker.Counts{})
	})
}

func TestGetsFromAnOrderedQueueComeInTurn(t *testing.T) {
	eachKind(t, ordered, func(t *testing.T, f *fixture) {
		ch := f.channel()
		get(t, ch, f.Name, "")
		f.publish("a", "b")
		for _, id := range []string{"a", "b"} {
			var d amqp.Delivery
			testbroker.Eventually(t, id, func() (found bool) {
				var err error
				d, found, err = ch.Get(f.Name, false)
				must(t, err)
				return found
			})
			expect(t, "the message", d.MessageId, id)
			get(t, ch, f.Name, "")
			must(t, d.Ack(false))
		}
		f.awaitOutcomes(2, 0, 0)
		f.finish(broker.Counts{})
	})
}

func TestAStandbysConsumerIsAnsweredAndTakesOver(t *testing.T) {
	owner := classic(t, ordered)
	owner.publish("a", "b")
	first := take(t, owner.consume(owner.channel(), 8), "a")[0]
	standby := start(t, owner.Queue, ordered)
	ch := standby.channel()
	deliveries := standby.consume(ch, 8)
	get(t, standby.channel(), standby.Name, "")
	expect(t, "the broker's consumers", owner.consumers(), 1)
	expectQuiet(t, deliveries)

	owner.stop()
	take(t, deliveries, first.MessageId)
}

func TestARefusedRequestDoesNotReadAnOrderedQueue(t *testing.T) {
	f := classic(t, ordered)
	f.publish("a")
	refusals := func(conn *amqp.Connection, queue string) string {
		_, consuming := open(t, conn).Consume(queue, "", false, false, false, false, nil)
		_, _, getting := open(t, conn).Get(queue, false)
		return fmt.Sprint(consuming, getting)
	}
	user := f.Node.AddUser(t, testbroker.Permissions{Configure: ".*", Write: ".*", Read: "^$"})
	for url, queue := range map[string]string{user.URL: f.Name, f.URL: f.Name + ".missing"} {
		expect(t, "the refusals", refusals(dial(t, f.through(url)), queue), refusals(dial(t, url), queue))
	}

	conn, err := amqp.DialConfig(f.through(f.URL), amqp.Config{ChannelMax: 1})
	must(t, err)
	defer conn.Close()
	_, err = open(t, conn).Consume(f.Name, "", false, false, false, false, nil)
	expect(t, fmt.Sprint(err, " names the cause"), strings.Contains(fmt.Sprint(err), "needs one free channel"), true)
	expect(t, "the message is marked", get(t, f.AMQP(t), f.Name, "a").Redelivered, false)
}

func TestTheAppHearsThatAnOrderedQueueIsDeleted(t *testing.T) {
	eachKind(t, ordered, func(t *testing.T, f *fixture) {
		f.publish("a")
		ch := f.channel()
		cancels := ch.NotifyCancel(make(chan string, 1))
		must(t, take(t, f.consume(ch, 1), "a")[0].Ack(false))
		f.awaitOutcomes(1, 0, 0)
		f.Delete(t)
		expect(t, "the cancelled consumer", next(t, cancels), "app")
	})
}

func TestAnAckInATransactionReleasesAnOrderedMessageAtTheCommit(t *testing.T) {
	f := classic(t, ordered)
	f.publish("a", "b")
	ch := f.channel()
	must(t, ch.Tx())
	deliveries := f.consume(ch, 8)
	d := take(t, deliveries, "a")[0]
	must(t, d.Ack(false))
	must(t, ch.TxRollback())
	expectQuiet(t, deliveries)
	must(t, d.Ack(false))
	must(t, ch.TxCommit())
	must(t, take(t, deliveries, "b")[0].Ack(false))
	must(t, ch.TxCommit())
	f.awaitOutcomes(2, 0, 0)
	f.finish(broker.Counts{})
}

func TestAnAutoAckConsumerOfAnOrderedQueuePassesThrough(t *testing.T) {
	f := classic(t, ordered)
	f.publish("a")
	deliveries, err := f.channel().Consume(f.Name, "", true, false, false, false, nil)
	must(t, err)
	take(t, deliveries, "a")
	expect(t, "created for the queue", f.createdFor(f.Name), nil)
}
