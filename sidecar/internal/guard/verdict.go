package guard

import (
	"strings"
	"time"

	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
)

// maxDetail is how much is kept of what the app says about a failure.
const maxDetail = 1024

// settle ends an offer. The caller passes the result to conclude, once it has
// released the mutex.
func (g *Guard) settle(id uint64, v door.Verdict, now time.Time) policy.Action {
	h, told := g.inFlight[id], v
	delete(g.inFlight, id)
	if v.Outcome != policy.Unsent {
		g.Metrics.Attempts[v.Outcome].Inc()
		g.Metrics.Handler.Observe(now.Sub(h.offeredAt).Seconds())
	}
	if v.Outcome == policy.Loss {
		v.Outcome = g.noteLoss(id, h, v.Lapsed, now)
	}
	if h.ledger.Tag != "" && g.late.succeeded[h.ledger.Tag] {
		v.Outcome = policy.Success
	}
	failed := v.Outcome != policy.Success && v.Outcome != policy.Unsent
	if failed {
		h.noteExpiry()
		h.unsaved, h.cause = true, v.Cause
	}

	ends := v.Outcome == policy.Poison && v.End != nil && g.endByApp(h, *v.End, now)
	before := g.snapshot(h)
	decision := g.policy.Settle(&h.ledger, h.attempt, policy.Verdict{
		Outcome: v.Outcome, Error: describe(v), Delay: v.Delay, Alone: g.endTurn(h, v.Outcome, now),
		Passable: !h.stored, DeadLetterExchange: v.DeadLetterExchange, Ends: ends,
	}, now)
	h.span.End(&h.ledger, told, decision, now)
	if failed {
		g.followFailure(h, before, v.Outcome, decision, now)
	}
	g.act(h, decision, now)
	return decision.Action
}

// noteLoss returns the outcome that the policy is to hear of.
func (g *Guard) noteLoss(id uint64, h *held, lapsed bool, now time.Time) policy.Outcome {
	if lapsed {
		g.late.lapse(id, h)
	}
	if g.Gate.draining.Load() {
		return policy.Unsent
	}
	g.Gate.lost(h.offeredAt, lapsed, now)
	if !lapsed {
		g.mover.notBefore = now.Add(policy.LossPause)
	}
	// A loss counts once: by the broker's mark if that will come, or else here.
	if h.abandoned = h.orphaned(); h.abandoned {
		return policy.Unsent
	}
	return policy.Loss
}

// snapshot is what a failure can change, beside its message's fate.
type snapshot struct{ disabled, suspect bool }

func (g *Guard) snapshot(h *held) snapshot {
	return snapshot{g.policy.Status().State == policy.Disabled, g.policy.Suspect(&h.ledger)}
}

// followFailure tells of a decision, and of what else the failure has changed.
func (g *Guard) followFailure(h *held, before snapshot, outcome policy.Outcome, d policy.Decision, now time.Time) {
	g.reportDecision(h, outcome, d)
	after := g.snapshot(h)
	if after.suspect && !before.suspect {
		g.reportSuspected(h, now)
	}
	if after.disabled && !before.disabled {
		g.shareDisable(h, now)
	}
}

// describe returns the error that a message's history keeps.
func describe(v door.Verdict) string {
	if v.Detail == "" {
		return v.Cause
	}
	return v.Cause + ": " + strings.ToValidUTF8(v.Detail[:min(len(v.Detail), maxDetail)], "?")
}

// noteExpiry puts the message's own expiry in its ledger, before it first waits.
func (h *held) noteExpiry() {
	if !h.stored {
		h.ledger.ExpiresAt = h.delivery.Message().ExpiresAt.UTC()
	}
}

// act carries out a decision, but for what is left to conclude.
func (g *Guard) act(h *held, d policy.Decision, now time.Time) {
	switch d.Action {
	case policy.Offer:
		if d.Delay > 0 {
			g.delay(h, d.Delay)
		} else {
			g.lineOf(h)[rankAgain].push(h)
		}
	case policy.Wait, policy.KeepFirst, policy.Isolate, policy.DeadLetter, policy.Return:
		g.move(h, d)
	case policy.Drop:
		g.reportDropped(h, d.Reason, now)
	case policy.Ack, policy.Pass:
	}
}

// conclude tells the broker of a message that leaves with no copy. Only then is
// it released: Drain and Detach must not let its source close before the ack.
func (g *Guard) conclude(h *held, action policy.Action) {
	switch action {
	case policy.Ack, policy.Drop:
		h.delivery.Ack()
	case policy.Pass:
		h.delivery.Reject()
	default:
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.release(h)
}

// concludeSoon is conclude for a caller that holds the mutex.
func (g *Guard) concludeSoon(h *held, action policy.Action) {
	g.workers.Go(func() { g.conclude(h, action) })
}

// delay holds h for a short while. Where order is kept, it keeps its credit too.
func (g *Guard) delay(h *held, d time.Duration) {
	g.reserve(h, 1)
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		g.update(func(now time.Time) {
			if g.delayed[h] == timer {
				g.endDelay(h)
				g.admit(h, rankAgain, now)
			}
		})
	})
	g.delayed[h] = timer
}

func (g *Guard) endDelay(h *held) {
	g.delayed[h].Stop()
	delete(g.delayed, h)
	g.reserve(h, -1)
}

func (g *Guard) reserve(h *held, n int) {
	if g.Policy.KeepsOrder() && h.offeredTo != nil {
		h.offeredTo.reserved += n
	}
}
