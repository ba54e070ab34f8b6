package guard

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
)

const (
	// suspectPoll finds the suspects of other replicas. Its own, a guard knows of at once.
	suspectPoll = 5 * time.Second
	// takeWait is how long the guard waits for a suspect that it has counted.
	// Another replica may have been quicker.
	takeWait = 500 * time.Millisecond
)

// suspects is the guard's hold on the queue's suspects. They wait on the
// broker, and are taken one at a time and only when the app is quiet, so one
// that comes marked redelivered was lost while alone.
type suspects struct {
	// looked is false from when reading starts until they have had their chance.
	// A consumer that asks once and leaves would otherwise never get one.
	looked bool
	taken  map[*held]broker.Source // each has a source of its own, which has stopped
	alone  *held                   // the one whose turn it is
}

// countRedelivery reports whether the broker's mark has decided what becomes of h.
func (g *Guard) countRedelivery(h *held, r rank, now time.Time) bool {
	before := g.snapshot(h)
	decision, lost := g.policy.Redelivered(&h.ledger, r == rankAlone, now)
	if !lost {
		return false
	}
	entry := h.ledger.History[len(h.ledger.History)-1]
	h.attempt, h.cause, h.unsaved = policy.Attempt{Number: entry.Attempt, Cycle: entry.Cycle}, entry.Error, true
	if r == rankAlone {
		g.reportIsolated(h, string(policy.Loss), now)
	}
	g.followFailure(h, before, policy.Loss, decision, now)
	if decision.Action == policy.KeepFirst && r != rankAlone {
		// It is copied when its turn comes. A broker that was killed marks its whole
		// backlog, and that should move no faster than the app works.
		h.writeAhead = true
		g.lineOf(h)[r].push(h)
	} else {
		g.act(h, decision, now)
	}
	return true
}

// writeAhead stores the count of losses of h, and of those like it next in line.
func (g *Guard) writeAhead(h *held, from *fifo) {
	g.move(h, g.policy.GiveBack(&h.ledger))
	for !from.empty() && from.peek().writeAhead {
		h = from.pop()
		g.move(h, g.policy.GiveBack(&h.ledger))
	}
	if g.Policy.KeepsOrder() {
		g.fallBehind()
	}
}

func (g *Guard) followSuspects(ctx context.Context) {
	for {
		select {
		case <-g.suspectsStale:
		case <-time.After(suspectPoll):
		case <-ctx.Done():
			return
		}
		for ctx.Err() == nil && g.lookForSuspects(ctx) {
			continue
		}
		g.suspectsHadChance()
	}
}

func (g *Guard) suspectsHadChance() { g.update(func(time.Time) { g.suspects.looked = true }) }

// lookForSuspects reports whether it should look again.
func (g *Guard) lookForSuspects(ctx context.Context) bool {
	if !g.wantsSuspect() {
		return false
	}
	ready, held, err := g.Queue.Suspects(ctx)
	switch {
	case err != nil:
		g.Log.Debug("cannot count the suspects", zap.Error(err))
		return false
	case ready > 0:
		g.isolate(ctx, ready)
		return true
	case held > locked(g, func() int { return len(g.suspects.taken) }):
		// If their holder has died they come marked, and are charged with no offer.
		g.suspectsHadChance()
		return g.takeSuspect(ctx, false)
	default:
		return false
	}
}

func (g *Guard) wantsSuspect() bool {
	return locked(g, func() bool {
		all, _ := g.demand()
		return g.prepared() && all > 0 && !g.stopped() && g.mover.refusal == nil
	})
}

// takeSuspect reports whether it got one. If it is to be offered, it is then g.suspects.alone.
func (g *Guard) takeSuspect(ctx context.Context, offer bool) bool {
	arrived := make(oneDelivery, 1)
	source := g.Queue.Source(broker.LaneSuspects, arrived)
	source.SetWindow(1)
	var d broker.Delivery
	select {
	case d = <-arrived:
	case <-time.After(takeWait):
	case <-ctx.Done():
	}
	source.Stop(ctx)
	if d == nil && len(arrived) > 0 {
		d = <-arrived
	}
	taken := false
	if d != nil {
		g.update(func(now time.Time) {
			h := g.hold(d, nil)
			g.suspects.taken[h], taken = source, true
			g.receive(h, rankAlone, now)
			if offer && !g.shared[rankAlone].empty() {
				g.suspects.alone = h
			} else {
				g.giveBack(&g.shared[rankAlone])
			}
		})
	}
	if !taken {
		source.Close()
	}
	return taken
}

// oneDelivery is the sink of a source that is read once. Should a broken
// connection bring a second, that is left to the broker.
type oneDelivery chan broker.Delivery

func (oneDelivery) Trouble(error) {}

func (o oneDelivery) Deliver(d broker.Delivery) {
	select {
	case o <- d:
	default:
	}
}

// releaseSuspect closes the source of h, if it has one.
func (g *Guard) releaseSuspect(h *held) {
	if source := g.suspects.taken[h]; source != nil && !g.closed {
		delete(g.suspects.taken, h)
		g.workers.Go(source.Close)
	}
}
