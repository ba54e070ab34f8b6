package guard

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/policy"
)

const (
	// stillHeld is the outcome of a suspect that outlasts isolation_wait.
	stillHeld = "held"
	// recordWait bounds the reading or writing of a record during a spell.
	recordWait = 5 * time.Second
)

// turn is how far a suspect's time alone has come.
type turn int

const (
	turnNone turn = iota
	turnAlone
	// After isolation_wait other messages resume, and the app:
	turnSilent // may have died, which only the end of a lease will show
	turnHeld   // has not gone away, but may hang
	turnLived  // has asked for more time
	// turnLapsed: a deadline then passed, and other messages will tell whose doing that was.
	turnLapsed
)

// awaitVerdict ends the suspect's turn when it is settled, or has had its time.
func (g *Guard) awaitVerdict(ctx context.Context) {
	taken := time.Now()
	outlasting := false
	poll(ctx, func() bool {
		return locked(g, func() bool {
			h := g.suspects.alone
			if h == nil || h.offeredTo == nil {
				return h == nil || time.Since(taken) > creditWait
			}
			outlasting = time.Since(h.offeredAt) > g.Policy.IsolationWait
			return outlasting
		})
	})
	if outlasting {
		g.endOutlastedTurn(ctx)
	}
	g.update(func(now time.Time) {
		switch h := g.suspects.alone; {
		case h == nil:
		case h.offeredTo == nil:
			h.turn = turnNone
		case h.heardAt.IsZero():
			h.turn = turnHeld
			g.reportIsolated(h, stillHeld, now)
		default:
			h.turn = turnSilent
		}
		g.suspects.alone = nil
		g.giveBack(&g.shared[rankAlone])
	})
	// Until its copy is stored and its ack read, the crash of any message could leave it marked with its turn on record.
	poll(ctx, func() bool { return !locked(g, g.movesSuspect) })
	deadline := time.Now().Add(flushWait)
	poll(ctx, func() bool { return !locked(g, g.settlesSuspect) || time.Now().After(deadline) })
}

func (g *Guard) settlesSuspect() bool {
	for h := range g.suspects.taken {
		if h.turn == turnNone {
			return true
		}
	}
	return false
}

func (g *Guard) movesSuspect() bool {
	return g.mover.refusal == nil && slices.ContainsFunc(g.mover.pending, func(m *move) bool { return m.held.isolated })
}

// recordTurn must succeed before the suspect is offered. If the suspect takes the
// sidecar down with the app, only this record gets it charged.
func (g *Guard) recordTurn(ctx context.Context, l *policy.Ledger) error {
	ctx, cancel := context.WithTimeout(ctx, recordWait)
	defer cancel()
	g.suspects.recorded = true
	return g.suspects.turns.Begin(ctx, l)
}

// withdrawTurn removes the record, unless the guard is closing. A suspect that it
// then leaves to the broker was lost during its turn.
func (g *Guard) withdrawTurn(ctx context.Context) error {
	if !g.suspects.recorded || ctx.Err() != nil {
		return ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, recordWait)
	defer cancel()
	err := g.suspects.turns.End(ctx)
	g.suspects.recorded = err != nil
	return err
}

// endOutlastedTurn keeps the suspect alone until its record is gone or it is settled.
// If other messages resumed sooner and one took the sidecar down, the suspect would be charged.
func (g *Guard) endOutlastedTurn(ctx context.Context) {
	wait.Retry(ctx, func() error {
		if locked(g, func() bool { return g.suspects.alone == nil }) {
			return nil
		}
		return g.withdrawTurn(ctx)
	}, func(err error) {
		g.Log.Warn("cannot record that a suspect's turn is over, so other messages wait; trying again", zap.Error(err))
	})
}

// wasAlone gives the suspect the benefit of any doubt.
func (g *Guard) wasAlone(ctx context.Context, l *policy.Ledger) bool {
	ctx, cancel := context.WithTimeout(ctx, recordWait)
	defer cancel()
	found, err := g.Queue.WasAlone(ctx, l)
	if err != nil {
		g.Log.Warn("cannot tell whether a suspect was alone, so its loss is free", zap.Error(err))
	}
	return found && err == nil
}

func (a *attachment) Heard(id uint64) {
	g := a.guard
	g.update(func(now time.Time) {
		h := g.inFlight[id]
		if h == nil {
			return
		}
		if h.turn == turnSilent {
			g.reportIsolated(h, stillHeld, now)
		}
		if h.heardAt = now; h.turn == turnSilent || h.turn == turnHeld {
			h.turn = turnLived
		}
	})
}

// hasSilentSuspect keeps the next suspect waiting: two that lapsed in turn would
// each excuse the other, for ever.
func (g *Guard) hasSilentSuspect() bool {
	return g.anyInFlight(func(h *held) bool { return h.turn == turnSilent || h.turn == turnLapsed })
}

// judgeLapse settles a suspect whose lease or ack wait passed after its turn. The
// messages offered since are witnesses: it was alone unless one of them is lost
// too. They get as long to show that as the suspect had.
func (g *Guard) judgeLapse(id uint64, v door.Verdict, offeredAt, lapsedAt time.Time) {
	undecided := func(h *held) bool {
		return h.offeredAt.After(offeredAt) && h.offeredAt.Before(lapsedAt) && h.heardAt.Before(lapsedAt)
	}
	poll(g.working, func() bool {
		return time.Since(lapsedAt) > lapsedAt.Sub(offeredAt) || g.Gate.draining.Load() ||
			!g.Gate.anyGuard(func(other *Guard) bool { return other.anyInFlight(undecided) })
	})
	var h *held
	var action policy.Action
	g.update(func(now time.Time) {
		if h = g.inFlight[id]; h != nil {
			if !g.Gate.lostAnyOfferedAfter(offeredAt) {
				h.turn = turnAlone
			}
			action = g.settle(id, v, now)
		}
	})
	if h != nil {
		g.conclude(h, action)
	}
}

// endTurn reports whether h has been alone until now.
func (g *Guard) endTurn(h *held, outcome policy.Outcome, now time.Time) (alone bool) {
	was := h.turn
	if h.turn = turnNone; g.suspects.alone == h {
		g.suspects.alone = nil
	}
	switch {
	case outcome == policy.Unsent:
	case was == turnAlone:
		g.reportIsolated(h, string(outcome), now)
	case was == turnSilent, was == turnLapsed && !h.heardAt.IsZero():
		g.reportIsolated(h, stillHeld, now)
	}
	return was == turnAlone
}
