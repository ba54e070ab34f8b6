package relay_test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
)

func TestSettlementCountsOnlyAtCommit(t *testing.T) {
	eachKind(t, "", func(t *testing.T, f *fixture) {
		f.publish("a", "b")
		ch := f.channel()
		must(t, ch.Tx())
		deliveries := f.consume(ch, 1)
		a := take(t, deliveries, "a")[0]

		must(t, a.Nack(false, false))
		must(t, ch.TxRollback())
		must(t, a.Ack(false))
		expectQuiet(t, deliveries)
		f.awaitOutcomes(0, 0, 0)
		must(t, ch.TxCommit())
		f.awaitOutcomes(1, 0, 0)

		must(t, take(t, deliveries, "b")[0].Ack(false))
		must(t, ch.Close())
		f.finish(broker.Counts{Waiting: 1})
	})
}

// This is the wire traffic of Spring AMQP's listener containers: multiple on every
// settlement and, on a transacted channel, rollback, nack and commit for a failure,
// and cancel, recover and close to stop.
func TestSpringsPatterns(t *testing.T) {
	for name, transacted := range map[string]bool{"plain": false, "transacted": true} {
		t.Run(name, func(t *testing.T) {
			eachKind(t, "--receive-retry-count=1 --max-retry-cycles=1 --retry-cycle-delay=50ms", func(t *testing.T, f *fixture) {
				replies := f.Another(t)
				ch := f.channel()
				inTransaction := func(step func() error) {
					if transacted {
						must(t, step())
					}
				}
				inTransaction(ch.Tx)
				f.publish("good", "bad", "good", "good")
				deliveries := f.consume(ch, 250)
				for range 3 + 4 {
					d := next(t, deliveries)
					if _, found := d.Headers["x-death"]; found {
						t.Error("Spring discards a failing message that has an x-death")
					}
					inTransaction(func() error { return ch.Publish("", replies.Name, false, false, amqp.Publishing{}) })
					if d.MessageId == "bad" {
						inTransaction(ch.TxRollback)
						must(t, d.Nack(true, true))
					} else {
						must(t, d.Ack(true))
					}
					inTransaction(ch.TxCommit)
				}
				f.awaitOutcomes(3, 4, 0)

				f.publish("untouched")
				take(t, deliveries, "untouched")
				must(t, ch.Cancel("app", false))
				must(t, ch.Recover(true)) //nolint:staticcheck // Spring sends it
				must(t, ch.Close())
				f.awaitOutcomes(3, 4, 1)
				f.finish(broker.Counts{Waiting: 1, Dead: 1})
				expect(t, "committed replies", replies.Depth(t), map[bool]int{true: 3}[transacted])
			})
		})
	}
}

func TestAckOfAMovedMessageNeverCommitsTheAppsWork(t *testing.T) {
	for _, ending := range []string{"rollback", "crash"} {
		t.Run(ending, func(t *testing.T) {
			eachKind(t, "--receive-retry-count=0 --retry-cycle-delay=1h", func(t *testing.T, f *fixture) {
				replies := f.Another(t)
				f.publish("a")
				ch, crash := f.mortalChannel()
				must(t, ch.Tx())
				must(t, next(t, f.consume(ch, 1)).Nack(false, true))
				must(t, ch.TxCommit())
				// The retry queue has yet to be made, so this comes before the copy is confirmed.
				must(t, ch.Publish("", replies.Name, false, false, amqp.Publishing{}))
				f.awaitCounts(broker.Counts{Retrying: 1})
				if ending == "crash" {
					crash()
				} else {
					must(t, ch.TxRollback())
					must(t, ch.TxCommit())
				}
				f.finish(broker.Counts{Retrying: 1})
				expect(t, "committed replies", replies.Depth(t), 0)
			})
		})
	}
}
