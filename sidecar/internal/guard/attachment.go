package guard

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
)

// attachment implements [door.Attachment]. Its fields are under the guard's mutex.
type attachment struct {
	guard    *Guard
	consumer door.Consumer
	feed     door.Feed
	flow     door.Flow
	prefetch int
	credit   door.Credit
	reserved int  // credit kept for delayed messages, so that none overtakes them
	line     line // of its own deliveries
	held     int  // its own deliveries in the guard's care

	detached bool
	done     context.Context // ends with finish, or when the guard has closed
	finish   context.CancelFunc
}

// Attach implements [door.Guard].
func (g *Guard) Attach(c door.Consumer, feed door.Feed) door.Attachment {
	a := &attachment{guard: g, consumer: c, feed: feed, flow: -1}
	a.done, a.finish = context.WithCancel(g.life)
	g.update(func(time.Time) { g.attachments = append(g.attachments, a) })
	return a
}

func (a *attachment) SetPrefetch(n int) {
	a.guard.update(func(time.Time) { a.prefetch = n })
}

func (a *attachment) Grant(c door.Credit) {
	a.guard.update(func(time.Time) {
		a.credit.Messages += c.Messages
		a.credit.Bytes += min(c.Bytes, door.AnySize-a.credit.Bytes)
	})
}

func (a *attachment) Revoke() {
	a.guard.update(func(time.Time) { a.credit = door.Credit{} })
}

func (a *attachment) Deliver(d broker.Delivery) {
	a.guard.update(func(now time.Time) {
		if !a.detached {
			a.guard.receive(a.guard.hold(d, a), rankMain, now)
		}
	})
}

func (a *attachment) Settle(id uint64, v door.Verdict) bool {
	g := a.guard
	var h *held
	var action policy.Action
	taken := false
	g.update(func(now time.Time) {
		switch offered := g.inFlight[id]; {
		case offered == nil || offered.offeredTo != a:
			taken = v.Outcome == policy.Success && g.succeedLate(id, now)
		case offered.turn == turnLapsed && v.Outcome != policy.Success:
		case v.Lapsed && (offered.turn == turnSilent || offered.turn == turnHeld):
			offered.turn, taken = turnLapsed, true
			offeredAt := offered.offeredAt
			g.workers.Go(func() { g.judgeLapse(id, v, offeredAt, now) })
		default:
			h, action, taken = offered, g.settle(id, v, now), true
		}
	})
	if h != nil {
		g.conclude(h, action)
	}
	return taken
}

func (a *attachment) Detach() <-chan struct{} {
	g := a.guard
	concluded := map[*held]policy.Action{}
	g.update(func(now time.Time) {
		if a.detached {
			return
		}
		a.detached, a.prefetch = true, 0
		g.attachments = slices.DeleteFunc(g.attachments, func(other *attachment) bool { return other == a })
		a.finishDetach()
		for _, id := range slices.Sorted(maps.Keys(g.inFlight)) {
			if h := g.inFlight[id]; h.offeredTo == a {
				concluded[h] = g.settle(id, door.Verdict{Outcome: policy.Loss, Cause: "the consumer went away"}, now)
			}
		}
		g.recallDelayed(a)
		for r := range ranks {
			g.giveBack(&a.line[r])
		}
	})
	for h, action := range concluded {
		g.conclude(h, action)
	}
	return a.done.Done()
}

func (a *attachment) finishDetach() {
	if a.detached && a.held == 0 {
		a.finish()
	}
}

// asks reports whether the consumer wants a message, and has credit for one.
func (a *attachment) asks() bool { return a.prefetch > 0 && a.credit.Messages > a.reserved }

// orphaned reports whether h's channel is about to close, and the broker's
// original says all that the guard knows.
func (h *held) orphaned() bool { return h.owner != nil && h.owner.detached && !h.unsaved }

// Ready reports whether a message that is read from the user's queue now could be offered or copied.
func (g *Guard) Ready() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.switches.current() && g.endings.letRead() && !g.stopped() && g.mover.refusal == nil && !g.Retiring
}
