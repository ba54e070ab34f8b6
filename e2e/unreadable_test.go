package e2e

import (
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestWhatClientsCannotReadIsDeadLetteredAndTheRestFlows(t *testing.T) {
	// The AMQP listener leaves the reading to the app's own client.
	rows := rig.EveryDoor.Where(func(row rig.Row) bool { return row.Door == rig.Push || row.Door == rig.NATS })
	rows.Run(t, func(t *testing.T, r *rig.Rig) {
		unreadable := []testbroker.Message{{ID: "status", Headers: map[string]string{"Status": "408"}}}
		if r.Queue.Kind == testbroker.JetStream {
			r.Queue.Publish(t, unreadable...)
		} else {
			long, body := strings.Repeat("h", 128<<10-100), noise(1000)
			unreadable = []testbroker.Message{{ID: "frame", Body: body, Headers: map[string]string{"h": long}}, {ID: "array", Body: body}}
			r.Queue.PublishDeadLettered(t,
				amqp.Publishing{MessageId: "frame", Body: body, Headers: amqp.Table{"h": long}},
				amqp.Publishing{MessageId: "array", Body: body, Headers: amqp.Table{"h": slices.Repeat([]any{true}, 9000)}})
			testbroker.Eventually(t, "both to arrive", func() bool { return r.Queue.Depth(t) == len(unreadable) })
		}
		behind := publish(t, r, "good", 20)
		r.Start(rig.Healthy)
		r.AwaitSuccess(behind...)
		r.Finish(rig.Counts{Dead: len(unreadable)})
		r.ExpectOffers(1, behind...)
		r.ExpectOffers(0, unreadable...)
		for id, letter := range expectDead(t, r, unreadable...) {
			expect(t, id+"'s reason", letter.Reason, "unreadable")
			expectText(t, id+"'s error", letter.Error, "header")
		}
	})
}
