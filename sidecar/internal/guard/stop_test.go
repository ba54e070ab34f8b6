package guard_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/internal/testbroker"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

func pausing(probeInterval time.Duration) policy.Config {
	c := budget(0, 1)
	c.Mode, c.After, c.ProbeInterval = policy.ModePause, 2, probeInterval
	return c
}

func TestAnOutagePausesTheQueueUntilAProbeSucceeds(t *testing.T) {
	eachFeed(t, func(t *testing.T, attach func(*rig, int, int) *consumer) {
		r := newRig(t, pausing(50*time.Millisecond))
		c := attach(r, 8, 1)
		r.publish("a b c d e f")
		r.awaitHeld(6)
		c.serve("a b", failure)
		// More failures than the six messages have attempts.
		for range 13 {
			o := c.next()
			if !o.Attempt.Probe || o.Attempt.Last {
				t.Fatalf("want a free probe: %+v", o.Attempt)
			}
			c.answer(o, failure)
		}
		served := map[string]bool{}
		for range 6 {
			o := c.next()
			served[o.Delivery.Message().ID] = true
			c.answer(o, success)
		}
		r.awaitRest(broker.Counts{})
		r.wantEvents(state.QueuePaused, state.QueueResumed)
		if len(served) != 6 {
			t.Errorf("served %v", served)
		}
	})
}

func TestAPausedReplicaLeavesItsMessagesToOthers(t *testing.T) {
	r := newRig(t, pausing(time.Hour))
	sick := r.shared(8, 1)
	r.publish("a b c d")
	r.awaitHeld(4)
	sick.serve("a b", poison)
	sick.wantFlow(door.Quiet)
	r.replica().shared(8, 1).serve("c d", success)
	r.awaitRest(broker.Counts{Dead: 2})
	sick.wantNoOffer()
	r.awaitState(policy.Paused)
}

func TestAnOperatorEndsAPause(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*rig){
		"enable":              (*rig).enable,
		"poison handling off": func(r *rig) { must(r.t, r.Queue.SetSwitch(r.t.Context(), broker.SwitchHandlingOff, true)) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, pausing(time.Hour))
			c := r.shared(8, 1)
			r.publish("a b c")
			c.serve("a b", poison)
			r.awaitState(policy.Paused)
			end(r)
			c.serve("c", success)
		})
	}
}

func TestDisableReachesEveryReplicaAndKeepsTheOrder(t *testing.T) {
	eachFeed(t, func(t *testing.T, attach func(*rig, int, int) *consumer) {
		p, _ := policy.Default().WithPreset("service-broker")
		r := newRig(t, p)
		other := r.replica()
		c := attach(r, 3, 1)
		r.publish("a b c d e")
		r.awaitHeld(3)
		c.serve("a a a a a", failure)
		c.wantFlow(door.Quiet)
		other.awaitState(policy.Disabled)
		r.awaitRest(broker.Counts{Waiting: 5})
		c.wantNoOffer()
		if reason := r.wantEvents(state.QueueDisabled)[0].Reason; !strings.Contains(reason, `"a"`) || strings.Contains(reason, "secret") {
			t.Errorf("the reason is %q", reason)
		}
		other.wantEvents()
		await(t, "the detach", c.Detach())
		if c.source != nil {
			c.source.Close()
		}
		r.Close()

		restarted := r.replica()
		c = attach(restarted, 3, 1)
		restarted.awaitState(policy.Disabled)
		c.wantNoOffer()
		other.enable()
		c.serve("a b c d e", success)
		restarted.awaitRest(broker.Counts{})
	})
}

func TestAFaultKeepsTheMessageFirstWithAFreshBudget(t *testing.T) {
	p := budget(1, 0)
	p.Handling = policy.HandlingFault
	r := newRig(t, p)
	c := r.shared(4, 1)
	r.publish("a b")
	r.awaitHeld(2)
	for range 2 {
		c.serve("a a", failure)
		r.awaitRest(broker.Counts{Waiting: 2})
		r.awaitState(policy.Disabled)
		c.wantNoOffer()
		r.enable()
	}
	c.serve("a b", success)
	r.awaitRest(broker.Counts{})
}

func TestDrainServesWhatIsInFlightAndGivesBackTheRest(t *testing.T) {
	eachFeed(t, func(t *testing.T, attach func(*rig, int, int) *consumer) {
		r := newRig(t, budget(0, 0))
		c := attach(r, 4, 2)
		r.publish("a b c d")
		a, b := c.take("a"), c.take("b")
		r.awaitHeld(4)
		loss := door.Verdict{Outcome: policy.Loss}
		c.answer(b, loss)
		b = c.take("b")

		drained := r.drain()
		c.wantFlow(door.Quiet)
		c.answer(b, loss) // outside a drain, this one would be charged
		r.awaitHeld(1)
		if isClosed(drained) {
			t.Fatal("the drain ended with a message in flight")
		}
		c.answer(a, success)
		await(t, "the drain", drained)
		c.wantNoOffer()
		r.Close()

		next := r.replica()
		c = next.shared(4, 1)
		served := map[string]bool{}
		for range 3 {
			o := c.next()
			served[o.Delivery.Message().ID] = o.Attempt.Number == 1
			c.answer(o, success)
		}
		if !served["b"] || !served["c"] || !served["d"] {
			t.Errorf("served uncharged: %v", served)
		}
		next.awaitRest(broker.Counts{})
	})
}

func TestADrainThatRunsOutLeavesTheMessageToTheBroker(t *testing.T) {
	r := newRig(t, budget(0, 0))
	r.publish("a")
	r.shared(1, 1).take("a")
	r.Gate.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	r.Drain(ctx)
	r.Close()
	r.replica().shared(1, 1).serve("a", success)
	testbroker.Eventually(t, "the ack", func() bool { return r.user.Depth(t) == 0 })
}
