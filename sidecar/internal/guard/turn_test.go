package guard_test

import (
	"slices"
	"testing"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/internal/testbroker"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

// outlast has the app hold the suspect s until another message, later, is offered.
func outlast(t *testing.T) (r *rig, c *consumer, s, later door.Offer) {
	r = newRig(t, isolating(shortWait))
	r.suspect("s")
	c = r.shared(4, 4)
	s = c.takeSuspect("s")
	r.publish("later")
	return r, c, s, c.take("later")
}

func (r *rig) wantTurns(outcomes ...string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	var got []string
	for _, e := range r.events {
		if e.Type == state.MessageIsolated {
			got = append(got, e.Outcome)
		}
	}
	if !slices.Equal(got, outcomes) {
		r.t.Errorf("turns ended as %q, want %q", got, outcomes)
	}
}

func TestASuspectLostAfterItsTurnIsNotCharged(t *testing.T) {
	r, c, s, later := outlast(t)
	r.wantTurns("held")
	c.answer(later, success)
	c.answer(s, broke)
	c.takeSuspect("s")
}

func TestASuspectLostWithItsSidecarAfterItsTurnIsNotCharged(t *testing.T) {
	r, c, _, later := outlast(t)
	c.answer(later, success)
	r.Close()
	next := startReplica(t, r.user, isolating(testbroker.Patience), config.Storage{})
	next.shared(1, 1).takeSuspect("s")

	// That excuses one loss only.
	next.Close()
	last := next.replica()
	last.shared(1, 1)
	last.wantCrashed("s")
}

func TestALeaseLongerThanIsolationWaitStillNamesAKiller(t *testing.T) {
	r, c, s, later := outlast(t)
	c.answer(s, lapsed)
	if c.wantNoOfferSoon(); c.Settle(s.ID, failure) {
		t.Error("an offer that lapsed took a failure")
	}
	c.answer(later, success)
	r.wantCrashed("s")
}

func TestALapseIsFreeIfALaterMessageIsLostToo(t *testing.T) {
	r, c, s, later := outlast(t)
	c.answer(later, lapsed)
	c.answer(s, lapsed)
	for range 2 {
		c.answer(c.next(), success)
	}
	r.awaitRest(broker.Counts{})
}

func TestALapseIsFreeIfTheAppWasHeardAfterTheTurn(t *testing.T) {
	_, c, s, later := outlast(t)
	c.answer(later, success)
	c.Heard(s.ID)
	c.answer(s, lapsed)
	c.takeSuspect("s")
}

func TestTheNextSuspectWaitsForALeaseThatMayPass(t *testing.T) {
	// The wait is longer than it takes to say Heard.
	r := newRig(t, isolating(10*shortWait))
	r.suspect("s1 s2")
	c := r.shared(4, 4)
	first := c.takeSuspect("s1")
	c.Heard(first.ID)
	r.publish("later")
	c.serve("later", success)
	c.wantNoOfferSoon()
	c.answer(first, lapsed)
	c.serve("s2", success)
	r.wantCrashed("s1")
	r.wantTurns("loss", "success")
}

func TestALateSuccessCounts(t *testing.T) {
	t.Parallel()
	// By the second lapse the message has been copied to the suspects.
	for name, lapses := range map[string]int{"held": 1, "copied": 2} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, isolating(testbroker.Patience))
			c := r.shared(1, 0)
			r.publish("a")
			var o door.Offer
			for range lapses {
				c.Grant(door.Messages(1))
				o = c.take("a")
				c.Settle(o.ID, lapsed)
			}
			r.awaitHeld(2 - lapses)
			if c.Settle(o.ID, failure) || !c.Settle(o.ID, success) {
				t.Fatal("an offer that lapsed must take a success, and nothing else")
			}
			c.Grant(door.Messages(1))
			r.awaitRest(broker.Counts{})
			c.wantNoOffer()
		})
	}
}
