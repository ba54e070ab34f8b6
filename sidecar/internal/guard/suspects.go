package guard

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

const (
	// suspectPoll finds the suspects of other replicas. Its own, a guard knows of at once.
	suspectPoll = 5 * time.Second
	// While a suspect that was counted does not come, the guard counts again every
	// takePoll, for up to takeLimit. Another replica may have been quicker.
	takePoll  = 250 * time.Millisecond
	takeLimit = 10 * time.Second
)

// suspects is the guard's hold on the queue's suspects. They wait on the
// broker, and are taken one at a time and only when the app is quiet, so that
// each is alone with it.
type suspects struct {
	// Other messages wait from each doubt until the guard has looked for suspects,
	// and while a spell is due. A consumer that asks once and leaves would
	// otherwise never get one.
	doubted, looked int
	due             bool

	coming int                     // copies that the mover has yet to store
	taken  map[*held]broker.Source // each has a source of its own, which has stopped
	alone  *held                   // the one whose turn it is

	// Only the goroutine of followSuspects uses these.
	turns    state.Turns
	recorded bool // the record of a turn may be on the broker
}

func (g *Guard) yieldsToSuspects() bool {
	s := &g.suspects
	return g.Gate.isolating.Load() || s.due || s.looked != s.doubted || s.coming > 0 && g.Policy.KeepsOrder()
}

func (g *Guard) doubtSuspects() {
	g.suspects.doubted++
	g.suspectsStale.Wake()
}

func (g *Guard) suspectStored() {
	if g.suspects.coming--; g.Policy.KeepsOrder() {
		g.doubtSuspects()
	}
	g.suspectsStale.Wake()
}

// countRedelivery reports whether the broker's mark has decided what becomes of h.
func (g *Guard) countRedelivery(h *held, r rank, now time.Time) bool {
	before := g.snapshot(h)
	decision, lost := g.policy.Redelivered(&h.ledger, h.wasAlone, now)
	if !lost {
		return false
	}
	entry := h.ledger.History[len(h.ledger.History)-1]
	h.attempt, h.cause, h.unsaved = policy.Attempt{Number: entry.Attempt, Cycle: entry.Cycle}, entry.Error, true
	if entry.Alone {
		g.reportIsolated(h, string(policy.Loss), now)
	}
	g.followFailure(h, before, policy.Loss, decision, now)
	if decision.Action == policy.KeepFirst && r != rankAlone {
		// It is copied when its turn comes. A broker that was killed marks its whole
		// backlog, and that should move no faster than the app works.
		h.writeAhead = true
		g.lineOf(h)[r].push(h)
		return true
	}
	if g.act(h, decision, now); decision.Action == policy.Drop {
		g.concludeSoon(h, policy.Drop)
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
	}
}

// lookForSuspects reports whether it should look again.
func (g *Guard) lookForSuspects(ctx context.Context) bool {
	doubted := locked(g, func() int { return g.suspects.doubted })
	var ready, held int
	// A count that fails is tried again, and other messages go on waiting if they are in doubt.
	wait.Retry(ctx, func() (err error) {
		if ready, held = 0, 0; g.wantsSuspect() {
			ready, held, err = g.Queue.Suspects(ctx)
		}
		return err
	}, func(err error) { g.Log.Debug("cannot count the suspects", zap.Error(err)) })
	if ready > 0 {
		g.isolate(ctx, ready)
		return true
	}
	g.update(func(time.Time) {
		g.suspects.due, g.suspects.looked = false, doubted
		held -= len(g.suspects.taken)
	})
	if held <= 0 {
		return false
	}
	// If their holder has died they come marked, and may be charged with no offer.
	taken, _ := g.takeSuspect(ctx, false) // only an offer can fail
	return taken
}

func (g *Guard) wantsSuspect() bool {
	return locked(g, func() bool {
		all, _ := g.demand()
		return g.prepared() && all > 0 && !g.stopped() && g.mover.refusal == nil
	})
}

// takeSuspect reports whether it got one. If it is to be offered, it is then
// g.suspects.alone. If its turn cannot be recorded, it is given back with that error.
func (g *Guard) takeSuspect(ctx context.Context, offer bool) (taken bool, err error) {
	arrived := oneDelivery{first: make(chan broker.Delivery, 1), came: wait.NewSignal()}
	source := g.Queue.Source(broker.LaneSuspects, arrived)
	source.SetWindow(1)
	g.awaitArrival(ctx, arrived)
	source.Stop(ctx)
	if len(arrived.first) > 0 {
		d := <-arrived.first
		ledger, _ := d.Ledger()
		wasAlone := d.Redelivered() && g.wasAlone(ctx, &ledger)
		if offer && !wasAlone {
			err = g.recordTurn(ctx, &ledger)
		}
		g.update(func(now time.Time) {
			h := g.hold(d, nil)
			g.suspects.taken[h], h.wasAlone, taken = source, wasAlone, true
			g.receive(h, rankAlone, now)
			if offer && err == nil && !g.shared[rankAlone].empty() {
				g.suspects.alone, h.turn = h, turnAlone
			} else {
				g.giveBack(&g.shared[rankAlone])
			}
		})
	}
	if !taken {
		source.Close()
	}
	return taken, err
}

// awaitArrival gives up only a while after none is left. A source that stopped
// with a suspect on its way could leave it marked, though no app had it.
func (g *Guard) awaitArrival(ctx context.Context, arrived oneDelivery) {
	ctx, cancel := context.WithTimeout(ctx, takeLimit)
	defer cancel()
	for noneLeft := false; ; {
		select {
		case <-arrived.came:
			return
		case <-ctx.Done():
			return
		case <-time.After(takePoll):
		}
		if noneLeft {
			return
		}
		ready, _, err := g.Queue.Suspects(ctx)
		noneLeft = err == nil && ready == 0
	}
}

// oneDelivery is the sink of a source that is read once. Should a broken
// connection bring a second, that is left to the broker.
type oneDelivery struct {
	first chan broker.Delivery
	came  wait.Signal
}

func (oneDelivery) Trouble(error) {}

func (o oneDelivery) Deliver(d broker.Delivery) {
	select {
	case o.first <- d:
		o.came.Wake()
	default:
	}
}

// releaseSuspect closes the source of h, if it has one. It counts as taken until the broker has its ack.
func (g *Guard) releaseSuspect(h *held) {
	if source := g.suspects.taken[h]; source != nil && !g.closed {
		g.workers.Go(func() {
			flushAcks(g.working, h)
			g.mu.Lock()
			delete(g.suspects.taken, h)
			g.mu.Unlock()
			source.Close()
		})
	}
}
