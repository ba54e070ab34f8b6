package jetstream

import (
	"testing"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestAnOldServerIsRefused(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"2.9.25", "2.10.3", "2.10.26", "2.10.26-RC.1"} {
		mustSay(t, checkVersion(version), version+", and antidote needs 2.10.27")
	}
	for _, version := range []string{"2.10.27", "2.10.100", "2.11.0", "2.15.3", "3.0.0", ""} {
		must(t, checkVersion(version))
	}
}

// Older servers step back when they find only ended pulls for a redelivery.
func TestGivingBackRepeatsNothingThatWasAcked(t *testing.T) {
	t.Parallel()
	f := prepared(t, newQueueOn(t), config.Storage{})
	js := f.their.JetStream(t)
	consumer, err := js.Consumer(t.Context(), f.their.Stream, f.their.Consumer)
	must(t, err)
	for range 10 {
		f.their.Publish(t, make([]testbroker.Message, 2)...)
		leaving := f.read(broker.LaneMain, 4)
		kept := leaving.next().Message().ID
		leaving.next().Ack()
		testbroker.Eventually(t, "the ack, and an open pull", func() bool {
			info, err := consumer.Info(t.Context())
			return err == nil && info.NumAckPending == 1 && info.NumWaiting > 0
		})
		leaving.Close()

		next := f.read(broker.LaneMain, 4)
		d := next.next()
		equal(t, "the next message", d.Message().ID, kept)
		d.Ack()
		next.Close()
	}
}
