package guard

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/policy"
)

// creditWait is how long isolation holds up other queues for a consumer that
// has stopped asking for a message.
const creditWait = time.Second

// isolate runs one spell of isolation, for up to n suspects.
func (g *Guard) isolate(ctx context.Context, n int) {
	if !g.await(ctx, g.beginSpell) {
		return
	}
	var taken bool
	var unrecorded error
	for ; n > 0 && g.awaitQuiet(ctx); n-- {
		g.Gate.quiet()
		if taken, unrecorded = g.takeSuspect(ctx, true); !taken {
			break
		}
		g.awaitVerdict(ctx)
		if unrecorded != nil || !g.Gate.spellContinues() || g.Gate.anyGuard((*Guard).hasSilentSuspect) {
			break
		}
	}
	if err := g.withdrawTurn(ctx); err != nil {
		g.Log.Debug("cannot remove the record of a turn that is over; it will expire", zap.Error(err))
	}
	g.update(func(time.Time) { g.suspects.due = false })
	g.Gate.endSpell()
	if unrecorded != nil && ctx.Err() == nil {
		g.Log.Warn("cannot record a suspect's turn, so the suspect waits; trying again", zap.Error(unrecorded))
		wait.Sleep(ctx, refusedPause)
	}
}

// beginSpell reports whether one has begun. A spell that is due waits for a
// consumer to ask, and meanwhile holds up only this queue, which loses nothing by it.
func (g *Guard) beginSpell() bool {
	othersWait := g.Gate.anyGuard((*Guard).hasTraffic)
	due := g.Gate.spellDue(othersWait) && !g.Gate.anyGuard((*Guard).hasSilentSuspect)
	asks := false
	g.update(func(time.Time) {
		g.suspects.due, g.suspects.looked = due, g.suspects.doubted
		asks = g.hasCredit()
	})
	return due && asks && g.Gate.beginSpell(othersWait)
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
		wait.Sleep(ctx, min(time.Millisecond+time.Since(started)/8, 50*time.Millisecond))
	}
}

// awaitQuiet reports whether the app has finished all but what it holds on
// purpose, is still up, and asks for a message of this queue.
func (g *Guard) awaitQuiet(ctx context.Context) bool {
	quiet := g.await(ctx, func() bool {
		recently := time.Now().Add(-g.Policy.IsolationWait)
		return !g.Gate.anyGuard(func(other *Guard) bool { return other.awaitsVerdict(recently) }) && g.Gate.calm()
	})
	asks, deadline := false, time.Now().Add(creditWait)
	return quiet && g.await(ctx, func() bool {
		asks = locked(g, g.hasCredit)
		return asks || time.Now().After(deadline)
	}) && asks && g.Gate.calm()
}

// The methods below are called with the mutex held.

func (g *Guard) anyInFlight(test func(*held) bool) bool {
	for _, h := range g.inFlight {
		if test(h) {
			return true
		}
	}
	return false
}

// awaitsVerdict reports whether a message offered since a time is in flight.
func (g *Guard) awaitsVerdict(since time.Time) bool {
	return g.anyInFlight(func(h *held) bool { return h.offeredAt.After(since) })
}

// hasTraffic reports whether isolation would hold up a message of this queue.
func (g *Guard) hasTraffic() bool {
	return !g.shared.empty() || time.Since(g.lastOfferAt) < policy.Lull ||
		slices.ContainsFunc(g.attachments, func(a *attachment) bool { return !a.line.empty() }) ||
		g.awaitsVerdict(time.Now().Add(-g.Policy.IsolationWait))
}

func (g *Guard) hasCredit() bool { return slices.ContainsFunc(g.attachments, (*attachment).asks) }
