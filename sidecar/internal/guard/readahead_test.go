package guard_test

import (
	"slices"
	"testing"

	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/internal/testbroker"
	"github.com/antidote-mq/antidote/policy"
)

func TestLargeMessagesAreReadAheadByBytesNotByThePrefetch(t *testing.T) {
	const messages, workers, ahead = 160, 2, 64
	r := newRig(t, budget(0, 0))
	r.user.Publish(t, slices.Repeat([]testbroker.Message{{Body: make([]byte, 1<<20-1024)}}, messages)...)
	c := r.shared(messages, workers)
	r.awaitHeld(ahead + workers)
	for range messages - ahead {
		c.Settle(await(t, "an offer", c.offers).ID, door.Verdict{Outcome: policy.Success})
		c.Grant(door.Messages(1))
		if held := r.Status().Held; held > ahead+workers {
			t.Fatalf("%d messages of 1 MiB are held", held)
		}
	}
}

func TestAConsumerGetsAllTheLargeMessagesThatItAsksFor(t *testing.T) {
	const messages = 80
	r := newRig(t, budget(0, 0))
	r.user.Publish(t, slices.Repeat([]testbroker.Message{{Body: make([]byte, 1<<20)}}, messages)...)
	c := r.shared(messages, 0)
	for range messages {
		c.Grant(door.Messages(1))
		await(t, "an offer", c.offers)
	}
}
