package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
)

// skew is longer than a replica's record lasts.
const skew = 7 * time.Minute

// everySkew runs a test with a program whose clock is ahead, and then with one whose clock is behind.
func everySkew(t *testing.T, test func(t *testing.T, r *rig.Rig, skewed string)) {
	t.Parallel()
	for name, by := range map[string]time.Duration{"ahead": skew, "behind": -skew} {
		t.Run(name, func(t *testing.T) {
			rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) { test(t, r, rig.Skewed(t, by)) })
		})
	}
}

func failsOnce(m rig.Message) rig.Reply {
	if m.Attempt == 1 {
		return rig.Fail
	}
	return rig.Succeed
}

// expectDelay waits for a message's second offer, which must come before the skew has passed.
func expectDelay(t *testing.T, r *rig.Rig, id string, delay time.Duration) {
	t.Helper()
	calls := r.AwaitCalls(id, 2)
	if waited := calls[1].At.Sub(calls[0].At); waited < delay {
		t.Errorf("%s came again after %s, want %s", id, waited, delay)
	}
}

func TestAWrongClockChangesNoDelayAndNoStoredTime(t *testing.T) {
	everySkew(t, func(t *testing.T, r *rig.Rig, skewed string) {
		r.Set("--receive-retry-count=0", "--retry-cycle-delay=2s")
		r.Program = skewed
		began := time.Now()
		pod := r.Start(func(m rig.Message) rig.Reply {
			if m.Is("bad") {
				return rig.Reject
			}
			return failsOnce(m)
		})
		pod.Sidecar.AwaitLog("clock differs from the broker's")
		publish(t, r, "flaky", 1)
		publish(t, r, "bad", 1)
		expectDelay(t, r, "flaky-0", 2*time.Second)
		if at := r.OnlyDeadLetter().DeadAt; at.Before(began.Add(-time.Second)) || at.After(time.Now()) {
			t.Errorf("a message that was sent at %s died at %s", began, at)
		}
	})
}

func TestAWrongClockChangesNoDelayThatTheNextOwnerFinds(t *testing.T) {
	everySkew(t, func(t *testing.T, r *rig.Rig, skewed string) {
		r.Set("--ordered", "--conversation-header=tenant", "--receive-retry-count=0", "--retry-cycle-delay=4s")
		r.Program = skewed
		first := r.Start(failsOnce)
		publish(t, r, "flaky", 1)
		first.AwaitMetric(1, "antidote_attempts_total", "outcome=failure")
		first.Stop()
		r.Program = ""
		r.Start(failsOnce)
		// Two processes have each read the broker's clock, and a reading is as exact as a round trip is short.
		expectDelay(t, r, "flaky-0", 4*time.Second-500*time.Millisecond)
	})
}

func TestACommandWithAWrongClockGoesByTheBrokers(t *testing.T) {
	everySkew(t, func(t *testing.T, r *rig.Rig, skewed string) {
		r.Start(rig.Answer("bad", rig.Reject))
		publish(t, r, "bad", 1)
		r.AwaitCounts(rig.Counts{Dead: 1})
		r.Commands = skewed
		listed := r.Do("dlq", "list", r.Queue.Name, "--since=5m")
		if expectText(t, "the recent dead letters", listed, "bad-0"); strings.Contains(listed, "minutes") {
			t.Errorf("a new dead letter is said to be minutes away:\n%s", listed)
		}
		r.Do("disable", r.Queue.Name, "--reason=a drill")
		if since := r.Status().Since; time.Since(since).Abs() > skew/2 {
			t.Errorf("the queue is said to be disabled since %s", since)
		}
	})
}
