package relay_test

import (
	"errors"
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// awaitNoConsumer counts, on a quorum queue, also a cancelled one that holds a message.
func (f *fixture) awaitNoConsumer() {
	f.t.Helper()
	ch := f.AMQP(f.t)
	testbroker.Await(f.t, func() error {
		q, err := ch.QueueDeclarePassive(f.Name, true, false, false, false, nil)
		if err == nil && q.Consumers > 0 {
			return fmt.Errorf("the broker has %d consumers, want none", q.Consumers)
		}
		return err
	})
}

func TestPrefetchCountsThoseFirstInLine(t *testing.T) {
	eachKind(t, "", func(t *testing.T, f *fixture) {
		f.putFirstInLine("a", "b", "c")
		f.publish("d", "e")
		deliveries := f.consume(f.channel(), 2)
		held := take(t, deliveries, "a", "b")
		for _, id := range []string{"c", "d", "e"} {
			expectQuiet(t, deliveries)
			must(t, held[0].Ack(false))
			held = append(held[1:], take(t, deliveries, id)...)
		}
	})
}

// Celery sets a shared prefetch on classic queues, and raises it for each task that it holds.
func TestSharedPrefetchCoversAllConsumersAndChangesMidStream(t *testing.T) {
	f := classic(t, "")
	f.putFirstInLine("a", "b")
	f.publish("c", "d", "e")
	ch := f.channel()
	must(t, ch.Qos(1, 0, true))
	all := make(chan amqp.Delivery, 5)
	for range 2 {
		deliveries, err := ch.Consume(f.Name, "", false, false, false, false, nil)
		must(t, err)
		go func() {
			for d := range deliveries {
				all <- d
			}
		}()
	}
	next(t, all)
	expectQuiet(t, all)
	must(t, ch.Qos(3, 0, true))
	next(t, all)
	last := next(t, all)
	expectQuiet(t, all)
	must(t, last.Ack(false))
	next(t, all)
	expectQuiet(t, all)

	must(t, ch.Qos(0, 0, false))
	next(t, all)
}

func TestDisabledQueueLooksQuietAndKeepsItsConsumersPrefetch(t *testing.T) {
	eachKind(t, "", func(t *testing.T, f *fixture) {
		ch := f.channel()
		cancels := ch.NotifyCancel(make(chan string, 1))
		deliveries := f.consume(ch, 2)
		f.publish("a")
		a := take(t, deliveries, "a")[0]
		must(t, ch.Qos(1, 0, false)) // for later consumers only

		f.setDisabled(true)
		must(t, a.Ack(false))
		f.awaitNoConsumer()
		must(t, ch.Publish(f.Exchange, f.Subject, false, false, amqp.Publishing{MessageId: "b"}))
		f.awaitCounts(broker.Counts{Waiting: 1})
		f.publish("c", "d")
		expectQuiet(t, deliveries)

		f.setDisabled(false)
		expect(t, "the consumer's tag", take(t, deliveries, "b", "c")[0].ConsumerTag, "app")
		expectQuiet(t, deliveries)
		expect(t, "messages left to the broker", f.Depth(t), 1)
		expect(t, "cancels", len(cancels), 0)

		f.Delete(t)
		expect(t, "the tag in the broker's cancel", next(t, cancels), "app")

		f.Create(t)
		f.publish("e")
		take(t, f.consume(ch, 1), "e")
	})
}

func TestCancelledConsumerStillSettles(t *testing.T) {
	eachKind(t, "--receive-retry-count=0 --max-retry-cycles=0", func(t *testing.T, f *fixture) {
		f.publish("a", "b")
		ch := f.channel()
		held := take(t, f.consume(ch, 2), "a", "b")
		must(t, ch.Cancel("app", false))
		must(t, held[0].Ack(false))
		must(t, held[1].Reject(true))
		f.awaitOutcomes(1, 0, 1)

		again, err := ch.Consume(f.Name, "again", false, false, false, true, nil)
		must(t, err)
		must(t, take(t, again, "b")[0].Ack(false))
		f.awaitOutcomes(2, 0, 1)
		must(t, ch.Cancel("again", true))
		f.awaitNoConsumer()
		f.finish(broker.Counts{})
	})
}

func TestConsumerIsCancelledWhileItsQueueIsDisabled(t *testing.T) {
	f := classic(t, "")
	ch := f.channel()
	f.consume(ch, 1)
	f.awaitLog("guarding the queue", "")
	f.setDisabled(true)
	f.awaitNoConsumer()
	must(t, ch.Cancel("app", false))
	f.publish("a")
	f.setDisabled(false)
	must(t, get(t, ch, f.Name, "a").Ack(false))
	f.awaitNoConsumer()
}

func TestGetIsRetriedAndDeadLettered(t *testing.T) {
	eachKind(t, "--receive-retry-count=1 --max-retry-cycles=1 --retry-cycle-delay=50ms", func(t *testing.T, f *fixture) {
		ch := f.channel()
		get(t, ch, f.Name, "")
		f.publish("bad", "good")
		for n := 1; n <= 2; n++ {
			d := get(t, ch, f.Name, "bad")
			expect(t, "the attempt and the messages left", []int{attempt(d), int(d.MessageCount)}, []int{n, 1})
			must(t, d.Reject(true))
		}
		must(t, get(t, ch, f.Name, "good").Ack(false))

		// Once the app has asked no more for a while, its retry waits on the broker.
		f.awaitCounts(broker.Counts{Waiting: 1})
		d := get(t, ch, f.Name, "bad")
		expect(t, "the attempt and the route", []any{attempt(d), d.Exchange, d.RoutingKey}, []any{3, f.Exchange, f.Subject})
		must(t, d.Reject(true))
		// An app that asks no more has its retry put first in line, with its count.
		f.awaitCounts(broker.Counts{Waiting: 1})
		d = get(t, ch, f.Name, "bad")
		expect(t, "the attempt", attempt(d), 4)
		must(t, d.Reject(true))
		get(t, ch, f.Name, "")
		f.finish(broker.Counts{Dead: 1})
	})
}

func TestGetTakesThoseFirstInLineFirstAndNoneWhileDisabled(t *testing.T) {
	eachKind(t, "", func(t *testing.T, f *fixture) {
		f.putFirstInLine("a", "b", "c", "d")
		f.publish("e", "f")
		ch := f.channel()
		for _, id := range []string{"a", "b", "c", "d", "e"} {
			get(t, ch, f.Name, id)
		}
		must(t, ch.Ack(0, true))
		f.setDisabled(true)
		get(t, ch, f.Name, "")
		f.finish(broker.Counts{Waiting: 1})
	})
}

func TestAWorkerThatGetsOnceIsGivenTheRetryThatIsDue(t *testing.T) {
	eachKind(t, "--receive-retry-count=0 --retry-cycle-delay=2s", func(t *testing.T, f *fixture) {
		f.publish("a")
		ch := f.channel()
		must(t, get(t, ch, f.Name, "a").Nack(false, true))
		must(t, ch.Close())
		f.awaitCounts(broker.Counts{Waiting: 1})
		expect(t, "what a consumer that bypasses antidote would see", f.Depth(t), 0)
		ch = f.channel()
		d := get(t, ch, f.Name, "a")
		expect(t, "the attempt and the route", []any{attempt(d), d.Exchange, d.RoutingKey}, []any{2, f.Exchange, f.Subject})
		must(t, errors.Join(d.Ack(false), ch.Close()))
		f.finish(broker.Counts{})
	})
}
