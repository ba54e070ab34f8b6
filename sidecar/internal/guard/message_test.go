package guard_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/internal/testbroker"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

func TestABadMessageGetsItsBudgetAndIsDeadLettered(t *testing.T) {
	eachFeed(t, func(t *testing.T, attach func(*rig, int, int) *consumer) {
		r := newRig(t, budget(1, 2))
		c := attach(r, 4, 1)
		r.publish("good bad")
		c.serve("good", success)
		for i := range 6 {
			o := c.take("bad")
			if want := (policy.Attempt{Number: i + 1, Cycle: i / 2, Last: i == 5}); o.Attempt != want || o.Again != (i > 0) {
				t.Fatalf("offered %+v, want %+v", o, want)
			}
			c.answer(o, failure)
		}
		r.awaitRest(broker.Counts{Dead: 1})
		c.wantNoOffer()

		l := r.deadLetters()[0]
		if string(l.Message.Body) != "body of bad" || l.Death.Reason != policy.Exhausted || l.Death.Replica != "here" ||
			len(l.Ledger.History) != 6 || l.Ledger.LastError() != "HTTP 500: the app's secret" {
			t.Errorf("dead letter: %+v", l)
		}
		event := r.wantEvents(state.MessageDeadLettered)[0]
		if event.ID != l.ID || event.MessageID != "bad" || event.Attempts != 6 || event.Cause != "HTTP 500" {
			t.Errorf("event: %+v", event)
		}
		if n := r.logs.FilterFieldKey("message_id").Len(); n != 6 {
			t.Errorf("%d log lines about messages, want one for each failure", n)
		}
		if logged := fmt.Sprint(r.logs.All()); strings.Contains(logged, "secret") || strings.Contains(logged, "body of") {
			t.Errorf("the log has a body or a reply: %s", logged)
		}
		m := r.Metrics
		got := fmt.Sprint(testutil.ToFloat64(m.Attempts[policy.Success]), testutil.ToFloat64(m.Attempts[policy.Failure]),
			testutil.ToFloat64(m.Retries), testutil.ToFloat64(m.DeadLetters[policy.Exhausted]))
		if got != "1 6 2 1" {
			t.Errorf("successes, failures, retries and dead letters: %s", got)
		}
	})
}

func TestOnlyTheFirstKiBOfAnErrorIsKept(t *testing.T) {
	r := newRig(t, budget(0, 0))
	r.publish("a")
	r.shared(1, 1).serve("a", door.Verdict{Outcome: policy.Failure, Cause: "HTTP 500", Detail: strings.Repeat("語", 2000)})
	r.awaitRest(broker.Counts{Dead: 1})
	if got := r.deadLetters()[0].Ledger.LastError(); got != "HTTP 500: "+strings.Repeat("語", 341)+"?" {
		t.Errorf("the error is %q", got)
	}
}

func TestAWaitingMessageHoldsNoPrefetch(t *testing.T) {
	r := newRig(t, budget(5, 1))
	c := r.shared(1, 1)
	r.publish("slow good")
	c.serve("slow", door.Verdict{Outcome: policy.Failure, Delay: time.Hour})
	c.serve("good", success)
	r.awaitRest(broker.Counts{Retrying: 1})
}

func TestWithoutCyclesAShortDelayKeepsTheOrder(t *testing.T) {
	eachFeed(t, func(t *testing.T, attach func(*rig, int, int) *consumer) {
		r := newRig(t, budget(5, 0))
		c := attach(r, 4, 1)
		r.publish("a b")
		r.awaitHeld(2)
		const delay = 200 * time.Millisecond
		failed := time.Now()
		c.serve("a", door.Verdict{Outcome: policy.Failure, Delay: delay})
		c.serve("a b", success)
		if waited := time.Since(failed); waited < delay {
			t.Errorf("offered again after %s", waited)
		}
	})
}

func TestAMessageThatExpiresWhileItWaitsIsDeadLettered(t *testing.T) {
	r := newRig(t, budget(0, 1))
	c := r.own(1, 1)
	r.publish("a")
	o := c.take("a")
	// A real TTL would race the first offer.
	o.Delivery.Message().ExpiresAt = time.Now().Add(r.Policy.CycleDelays[0] / 2)
	c.answer(o, failure)
	r.awaitRest(broker.Counts{Dead: 1})
	if reason := r.deadLetters()[0].Death.Reason; reason != policy.Expired {
		t.Errorf("dead-lettered as %s", reason)
	}
}

func TestDropLeavesOnlyAnEvent(t *testing.T) {
	p := budget(0, 0)
	p.Handling = policy.HandlingDrop
	r := newRig(t, p)
	r.publish("a")
	r.shared(1, 1).serve("a", failure)
	r.awaitRest(broker.Counts{})
	r.wantEvents(state.MessageDropped)
}

func TestOnlyAnOriginalIsPassedToTheBroker(t *testing.T) {
	p := budget(0, 1)
	p.OnReject = policy.RejectPass
	r := newRig(t, p)
	c := r.shared(1, 1)
	r.publish("original copied")
	c.serve("original", poison)
	c.serve("copied", failure)
	c.serve("copied", poison)
	r.awaitRest(broker.Counts{Dead: 1})
	if l := r.deadLetters()[0]; l.Message.ID != "copied" || l.Death.Reason != policy.Rejected {
		t.Errorf("dead letter: %+v", l)
	}
}

func TestARefusedCopyKeepsTheOriginalAndHoldsTheQueueBack(t *testing.T) {
	eachFeed(t, func(t *testing.T, attach func(*rig, int, int) *consumer) {
		t.Parallel()
		r := startReplica(t, testbroker.NewQueue(t, testbroker.JetStream), budget(0, 0), config.Storage{MaxBytes: 4096})
		c := attach(r, 1, 1)
		r.user.Publish(t, testbroker.Message{ID: "big", Body: make([]byte, 8192)}, testbroker.Message{ID: "next"})
		started := time.Now()
		c.serve("big", failure)
		testbroker.Eventually(t, "a third try", func() bool { return testutil.ToFloat64(r.Metrics.Refused) >= 3 })
		if took := time.Since(started); took < 2*time.Second {
			t.Errorf("three tries within %s", took)
		}
		if s := r.Status(); !strings.HasPrefix(s.Reason, "holding back: ") || testutil.ToFloat64(r.Metrics.HoldingBack) != 1 {
			t.Errorf("status: %+v", s)
		}
		if depth := r.user.Depth(t); depth != 2 {
			t.Fatalf("%d messages are in the queue, want both", depth)
		}
		c.wantFlow(door.Quiet)
		c.wantNoOffer()
		r.wantEvents()

		// A replica that starts with a higher limit raises it for all.
		startReplica(t, r.user, r.Policy, config.Storage{MaxBytes: 1 << 20})
		c.serve("next", success)
		r.awaitRest(broker.Counts{Dead: 1})
		if s := r.Status(); s.Reason != "" || len(r.deadLetters()[0].Message.Body) != 8192 {
			t.Errorf("status: %+v, or the dead letter is not whole", s)
		}
	})
}

func TestTheGuardWaitsForItsQueue(t *testing.T) {
	t.Parallel()
	r := startReplica(t, testbroker.Reserve(t, testbroker.JetStream), budget(0, 0), config.Storage{})
	c := r.shared(1, 1)
	testbroker.Eventually(t, "status says why", func() bool { return strings.Contains(r.Status().Reason, broker.ErrNoQueue.Error()) })
	c.wantFlow(door.Pending)
	r.user.Create(t)
	r.publish("a")
	c.serve("a", success)
	r.awaitRest(broker.Counts{})
}
