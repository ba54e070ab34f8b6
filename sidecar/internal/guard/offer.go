package guard

import (
	"strings"
	"time"

	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
)

// maxDetail is how much is kept of what the app says about a failure.
const maxDetail = 1024

// dispatch offers messages to consumers in turn, while any has credit for one.
// It reports whether it took any out of line.
func (g *Guard) dispatch(now time.Time) (took bool) {
	if !g.switches.current() {
		return false
	}
	for idle := 0; idle < len(g.attachments) && !g.stopped(); {
		g.turn = (g.turn + 1) % len(g.attachments)
		a := g.attachments[g.turn]
		h := g.takeFor(a)
		switch {
		case h == nil:
			idle++
			continue
		case h.delivery.Alive():
			g.offer(a, h, now)
		default:
			g.release(h)
		}
		idle, took = 0, true
	}
	return took
}

// takeFor takes the next message for a out of line, if a wants it and has credit for it.
func (g *Guard) takeFor(a *attachment) *held {
	if a.prefetch == 0 || a.credit.Messages <= a.reserved {
		return nil
	}
	for r := range ranks {
		if r == rankMain && g.catchUp.behind {
			break
		}
		next := &a.line[r]
		if next.empty() && (a.feed == door.Shared || r != rankMain) {
			next = &g.shared[r]
		}
		if next.empty() {
			continue
		}
		if int64(next.peek().delivery.Size()) > a.credit.Bytes {
			break
		}
		return next.pop()
	}
	return nil
}

func (g *Guard) offer(a *attachment, h *held, now time.Time) {
	a.credit.Messages--
	if a.credit.Bytes != door.AnySize {
		a.credit.Bytes -= int64(h.delivery.Size())
	}
	h.attempt, h.offeredTo, h.offeredAt = g.policy.Begin(&h.ledger, now), a, now
	g.lastOffer++
	g.inFlight[g.lastOffer] = h
	a.consumer.Offer(door.Offer{
		ID: g.lastOffer, Delivery: h.delivery, Attempt: h.attempt,
		Again: len(h.ledger.History) > 0 || h.delivery.Redelivered(),
	})
}

// settle ends an offer. The caller passes the result to conclude, once it has
// released the mutex.
func (g *Guard) settle(id uint64, v door.Verdict, now time.Time) policy.Action {
	h := g.inFlight[id]
	delete(g.inFlight, id)
	if v.Outcome != policy.Unsent {
		g.Metrics.Attempts[v.Outcome].Inc()
		g.Metrics.Handler.Observe(now.Sub(h.offeredAt).Seconds())
	}
	if v.Outcome == policy.Loss && (h.leftToBroker() || g.Gate.draining.Load()) {
		// The broker's redelivered mark reports the first kind; the second is free.
		v.Outcome = policy.Unsent
	}
	failed := v.Outcome != policy.Success && v.Outcome != policy.Unsent
	if failed {
		h.noteExpiry()
		h.unsaved, h.cause = true, v.Cause
	}

	before := g.policy.Status().State
	decision := g.policy.Settle(&h.ledger, h.attempt, policy.Verdict{
		Outcome: v.Outcome, Error: describe(v), Delay: v.Delay,
		Passable: !h.stored, DeadLetterExchange: v.DeadLetterExchange,
	}, now)
	if failed {
		g.reportDecision(h, v.Outcome, decision)
	}
	if before != policy.Disabled && g.policy.Status().State == policy.Disabled {
		g.shareDisable(h, now)
	}
	g.act(h, decision, now)
	return decision.Action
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
	case policy.Wait, policy.KeepFirst, policy.DeadLetter:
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
