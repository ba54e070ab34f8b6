package guard

import (
	"context"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
)

const (
	// creditWait is how long isolation holds up other queues for a consumer that
	// does not ask for a message.
	creditWait = time.Second
	// lull is how long no message must have been offered, for none to count as waiting.
	lull = 100 * time.Millisecond
	// stillHeld is the outcome of a suspect that outlasts isolation_wait.
	stillHeld = "held"
)

// isolate runs one spell of isolation, for up to n suspects.
func (g *Guard) isolate(ctx context.Context, n int) {
	gate := g.Gate
	if !gate.turn.TryLock() {
		g.suspectsHadChance()
		gate.turn.Lock()
	}
	defer gate.turn.Unlock()

	began := g.await(ctx, func() bool {
		othersWait := gate.anyGuard((*Guard).hasTraffic)
		if othersWait {
			g.suspectsHadChance()
		}
		return gate.beginIsolation(othersWait)
	})
	if !began {
		return
	}
	defer gate.endIsolation()
	g.suspectsHadChance()
	for ; n > 0 && g.awaitQuiet(ctx) && g.takeSuspect(ctx, true); n-- {
		g.awaitVerdict(ctx)
		if !gate.isolationContinues(gate.anyGuard((*Guard).hasTraffic)) {
			return
		}
	}
}

// await reports false if the guard stops wanting a suspect before done is true.
func (g *Guard) await(ctx context.Context, done func() bool) (met bool) {
	poll(ctx, func() bool {
		if !g.wantsSuspect() {
			return true
		}
		met = done()
		return met
	})
	return met
}

// poll looks less often the longer it has waited. It spares the healthy path
// the cost of telling an isolation about every change.
func poll(ctx context.Context, done func() bool) {
	for started := time.Now(); ctx.Err() == nil && !done(); {
		broker.Sleep(ctx, min(time.Millisecond+time.Since(started)/8, 50*time.Millisecond))
	}
}

// awaitQuiet reports whether the app has finished all but what it holds on
// purpose, is still up, and asks for a message of this queue.
func (g *Guard) awaitQuiet(ctx context.Context) bool {
	quiet := g.await(ctx, func() bool {
		recently := time.Now().Add(-g.Policy.IsolationWait)
		return !g.Gate.anyGuard(func(other *Guard) bool { return other.awaitsVerdict(recently, time.Now()) })
	})
	asks, deadline := false, time.Now().Add(creditWait)
	return quiet && g.await(ctx, func() bool {
		asks = locked(g, g.hasCredit)
		return asks || time.Now().After(deadline)
	}) && asks && g.Gate.calm()
}

// awaitVerdict ends the suspect's turn when it is settled, or has had its time.
func (g *Guard) awaitVerdict(ctx context.Context) {
	taken := time.Now()
	poll(ctx, func() bool {
		return locked(g, func() bool {
			h := g.suspects.alone
			if h != nil && h.offeredTo != nil {
				return time.Since(h.offeredAt) > g.Policy.IsolationWait
			}
			return h == nil || time.Since(taken) > creditWait
		})
	})
	g.update(func(now time.Time) {
		if h := g.suspects.alone; h != nil && h.offeredTo != nil {
			g.reportIsolated(h, stillHeld, now)
		}
		g.suspects.alone = nil
		g.giveBack(&g.shared[rankAlone])
	})
}

// lapsedAlone reports whether a suspect's lease or ack wait has passed with no
// other message to blame. Such a loss shows only long after the app has died,
// when the suspect's turn may be over.
func (g *Guard) lapsedAlone(id uint64) bool {
	offeredAt := locked(g, func() (at time.Time) {
		if h := g.inFlight[id]; h != nil && h.isolated {
			at = h.offeredAt
		}
		return at
	})
	overdue := time.Now().Add(-g.Policy.IsolationWait)
	return !offeredAt.IsZero() && !g.Gate.lostSince(offeredAt) &&
		!g.Gate.anyGuard(func(other *Guard) bool { return other.awaitsVerdict(offeredAt, overdue) })
}

// The methods below are called with the mutex held.

// awaitsVerdict reports whether a message offered between two times is in flight.
func (g *Guard) awaitsVerdict(after, until time.Time) bool {
	for _, h := range g.inFlight {
		if h.offeredAt.After(after) && !h.offeredAt.After(until) {
			return true
		}
	}
	return false
}

// hasTraffic reports whether isolation would hold up a message of this queue.
func (g *Guard) hasTraffic() bool {
	waiting := !g.shared.empty() || time.Since(g.lastOfferAt) < lull
	for _, a := range g.attachments {
		waiting = waiting || !a.line.empty()
	}
	now := time.Now()
	return waiting || g.awaitsVerdict(now.Add(-g.Policy.IsolationWait), now)
}

func (g *Guard) hasCredit() bool {
	for _, a := range g.attachments {
		if a.asks() {
			return true
		}
	}
	return false
}

// endTurn reports whether h has been alone until now.
func (g *Guard) endTurn(h *held, outcome policy.Outcome, now time.Time) bool {
	if g.suspects.alone != h {
		return false
	}
	g.suspects.alone = nil
	if outcome != policy.Unsent {
		g.reportIsolated(h, string(outcome), now)
	}
	return true
}
