package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
)

// lateness is how much later than due an attempt may come on a busy machine.
const lateness = 4 * time.Second

func expectGap(t *testing.T, before, after rig.Call, least, most time.Duration) {
	t.Helper()
	// Brokers keep time in milliseconds.
	if gap := after.At.Sub(before.At); gap < least-5*time.Millisecond || gap > most {
		t.Errorf("attempt %d of %s came %s after the one before, want from %s to %s", after.Attempt, after.ID, gap, least, most)
	}
}

func TestBadMessageGetsItsBudgetThenIsDeadLettered(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		const delay = 2 * time.Second
		r.Set("--receive-retry-count=1", "--max-retry-cycles=2", "--retry-cycle-delay=2s")
		sibling := r.Queue.Sibling(t)
		good, bad := rig.Orders("good", 50), rig.Orders("bad", 1)
		r.Start(rig.Answer("bad", rig.Fail))
		r.Queue.Publish(t, slices.Concat(good[:25], bad, good[25:])...)

		calls := r.AwaitCalls("bad-0", 6)
		letter := r.OnlyDeadLetter()
		r.ExpectOffers(6, bad...)
		r.ExpectOffers(1, good...)
		expect(t, "messages in the second queue", sibling.Depth(t), 51)

		for i, call := range calls {
			expect(t, fmt.Sprint("offer ", i+1), call.Message, rig.Message{
				Queue: r.Queue.Name, ID: "bad-0", Subject: r.Queue.Subject, ContentType: bad[0].ContentType,
				Attempt: i + 1, Cycle: i / 2, Last: i == 5, Headers: calls[0].Headers, Body: bad[0].Body,
			})
			if i%2 == 1 {
				expectGap(t, calls[i-1], call, 0, delay)
			} else if i > 0 {
				expectGap(t, calls[i-1], call, delay, delay+lateness)
			}
		}
		expect(t, "the header that the app saw", calls[0].Headers["tenant"], "acme")

		expectWhole(t, r, letter, bad[0])
		expect(t, "reason", letter.Reason, "exhausted")
		expect(t, "attempts", letter.Attempts, 6)
		history := letter.History
		if len(history) != len(calls) {
			t.Fatalf("the history of %d offers is %+v", len(calls), history)
		}
		for i, entry := range history {
			expect(t, "the history", entry, rig.Attempt{
				Time: entry.Time, Attempt: i + 1, Cycle: i / 2, Outcome: "failure", Error: letter.Error, Replica: entry.Replica, Charged: true,
			})
			if entry.Replica == "" || entry.Time.Before(calls[i].At) || entry.Time.After(letter.DeadAt) {
				t.Errorf("%+v should name a replica, and lie between %s and %s", entry, calls[i].At, letter.DeadAt)
			}
		}
		if r.Door.Errors {
			expectText(t, "the error", letter.Error, rig.ReplySecret)
		}
	})
}

func TestWaitingMessagesHoldBackNoOthers(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--queue-disable-mode=off", "--receive-retry-count=0", "--retry-cycle-delay=1h")
		r.Start(rig.Answer("bad", rig.Fail))
		bad := publish(t, r, "bad", 1500)
		good := publish(t, r, "good", 50)

		r.AwaitSuccess(good...)
		r.Finish(rig.Counts{Retrying: 1500})
		r.ExpectOffers(1, slices.Concat(bad, good)...)
	})
}

func TestCyclesSurviveARestart(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--receive-retry-count=0", "--max-retry-cycles=1", "--retry-cycle-delay=3s")
		first := r.Start(rig.Answer("bad", rig.Fail))
		bad := publish(t, r, "bad", 1)
		first.AwaitMetric(1, "antidote_retries_scheduled_total")
		first.Stop()

		r.Start(rig.Answer("bad", rig.Fail))
		calls := r.AwaitCalls("bad-0", 2)
		expect(t, "the cycle after the restart", calls[1].Cycle, 1)
		expect(t, "attempts", r.OnlyDeadLetter().Attempts, 2)
		r.ExpectOffers(2, bad...)
	})
}

func TestPoisonSkipsItsRetries(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		events := r.Subscribe()
		r.Start(rig.Answer("bad", rig.Reject))
		bad := publish(t, r, "bad", 1)

		event := events.Next("message_dead_lettered")
		letter := r.OnlyDeadLetter()
		r.ExpectOffers(1, bad...)
		expectWhole(t, r, letter, bad[0])
		expect(t, "reason", letter.Reason, "rejected")
		expect(t, "the event", []string{event.ID, event.MessageID, event.Reason}, []string{letter.ID, "bad-0", "rejected"})
		expect(t, "a second export", r.DeadLetters(), []rig.DeadLetter{letter})
	})
}

func TestAskedDelayIsHonoured(t *testing.T) {
	rig.EveryDoor.Where(func(row rig.Row) bool { return row.Door.Delays }).Run(t, func(t *testing.T, r *rig.Rig) {
		// The sidecar waits out the short one. The long one waits on the broker.
		delays := map[string]time.Duration{"busy-0": time.Second, "busy-1": 5 * time.Second}
		pod := r.Start(func(m rig.Message) rig.Reply {
			if len(r.Calls()[m.ID]) == 1 {
				return rig.Reply{Outcome: rig.Failure, Delay: delays[m.ID]}
			}
			return rig.Succeed
		})
		busy := publish(t, r, "busy", 2)

		r.AwaitSuccess(busy...)
		pod.AwaitMetric(1, "antidote_retries_scheduled_total")
		r.Finish(rig.Counts{})
		r.ExpectOffers(2, busy...)
		next := 2
		if r.Door == rig.Push {
			next = 1 // Its delay comes with a 429, which costs no attempt.
		}
		for id, calls := range r.Calls() {
			expectGap(t, calls[0], calls[1], delays[id], delays[id]+lateness)
			expect(t, id+"'s attempt and cycle", []int{calls[1].Attempt, calls[1].Cycle}, []int{next, 0})
		}
	})
}

func TestMessageThatExpiresWhileItWaitsIsDeadLettered(t *testing.T) {
	rig.EveryKind.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--receive-retry-count=0", "--retry-cycle-delay=5s")
		pod := r.Start(rig.Answer("bad", rig.Fail))
		// The queue is being read before a message that could expire in it is sent.
		r.AwaitSuccess(publish(t, r, "good", 1)...)
		bad := rig.Orders("bad", 1)[0]
		bad.TTL = 4 * time.Second
		r.Queue.Publish(t, bad)

		pod.AwaitMetric(1, "antidote_dead_letters_total", "reason=expired")
		letter := r.OnlyDeadLetter()
		r.ExpectOffers(1, bad)
		expectWhole(t, r, letter, bad)
		expect(t, "reason", letter.Reason, "expired")
	})
}

func TestDropDiscardsWithAnEvent(t *testing.T) {
	rig.EveryKind.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--receive-error-handling=drop", "--receive-retry-count=1", "--max-retry-cycles=0")
		events := r.Subscribe()
		r.Start(rig.Answer("bad", rig.Fail))
		bad := publish(t, r, "bad", 1)

		expect(t, "the dropped message", events.Next("message_dropped").MessageID, "bad-0")
		r.Finish(rig.Counts{})
		r.ExpectOffers(2, bad...)
	})
}
