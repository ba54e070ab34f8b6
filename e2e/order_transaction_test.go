package e2e

import (
	"net/http"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// A message of another conversation, which is sent later and comes first, shows that one is still held back.
func TestAnAckInATransactionLetsTheNextMessageGoAtTheCommit(t *testing.T) {
	rig.EveryDoor.Where(func(row rig.Row) bool { return row.Door == rig.AMQP }).Run(t, func(t *testing.T, r *rig.Rig) {
		orderByCart(r, "--receive-retry-count=0", "--retry-cycle-delay=100ms")
		outbox, pod := r.Queue.Another(t), r.NewPod()
		pod.StartSidecar()
		pod.AwaitHTTP("/readyz", http.StatusOK)
		conn, err := amqp.Dial(pod.Wiring.ListenerURL())
		must(t, err)
		defer conn.Close()
		ch, err := conn.Channel()
		must(t, err)
		must(t, ch.Qos(8, 0, false))
		must(t, ch.Tx())
		deliveries, err := ch.Consume(r.Queue.Name, "", false, false, false, false, nil)
		must(t, err)
		next := func(id string) (d amqp.Delivery) {
			t.Helper()
			select {
			case d = <-deliveries:
			case <-time.After(testbroker.Patience):
			}
			if d.MessageId != id {
				t.Fatalf("the app got %q, want %s", d.MessageId, id)
			}
			return d
		}
		book := func(d amqp.Delivery) {
			t.Helper()
			must(t, ch.Publish(outbox.Exchange, outbox.Subject, false, false, amqp.Publishing{MessageId: d.MessageId}))
			must(t, d.Ack(false))
		}
		expectHeldBack := func(other string) amqp.Delivery {
			t.Helper()
			r.Queue.Publish(t, talk(other, 1, other, "")...)
			return next(other + "-0")
		}
		commitAfterARollback := func(head amqp.Delivery, name string) {
			t.Helper()
			book(head)
			first := expectHeldBack(name + "-uncommitted")
			must(t, ch.TxRollback())
			second := expectHeldBack(name + "-rolled-back")
			book(head)
			must(t, first.Ack(false))
			must(t, second.Ack(false))
			must(t, ch.TxCommit())
		}

		r.Queue.Publish(t, talk("a", 3, "a", "")...)
		commitAfterARollback(next("a-0"), "fresh")
		// After a cycle, the message comes from among the blocked.
		must(t, next("a-1").Nack(false, true))
		must(t, ch.TxCommit())
		commitAfterARollback(next("a-1"), "blocked")
		book(next("a-2"))
		must(t, ch.TxCommit())

		r.AwaitCounts(rig.Counts{})
		must(t, conn.Close())
		r.Finish(rig.Counts{})
		var booked []string
		for _, m := range outbox.Take(t) {
			booked = append(booked, m.ID)
		}
		expect(t, "what the app published", booked, []string{"a-0", "a-1", "a-2"})
	})
}
