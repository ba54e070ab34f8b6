package guard

import (
	"context"
	"errors"
	"maps"
	"math/bits"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

// lanes counts those that the guard reads all the time.
const lanes = int(broker.LaneReady) + 1

// reader is the guard's own source for one lane.
type reader struct {
	source  broker.Source // nil until the queue is prepared
	window  int
	trouble error
}

// sink implements [broker.Sink] for one lane.
type sink struct {
	guard *Guard
	lane  broker.Lane
	rank  rank
}

func (s sink) Deliver(d broker.Delivery) {
	s.guard.update(func(now time.Time) {
		s.guard.catchUp.arrived(s.rank)
		s.guard.receive(s.guard.hold(d, nil), s.rank, now)
	})
}

func (s sink) Trouble(err error) {
	g := s.guard
	if errors.Is(err, broker.ErrUnguardable) {
		g.Unguardable(err)
	}
	g.update(func(time.Time) {
		r := &g.readers[s.lane]
		g.reportTrouble("cannot read the queue; trying again", "reading the queue", r.trouble, err)
		r.trouble = err
	})
}

// prepare waits for the broker and the queue, then starts the sources.
func (g *Guard) prepare(ctx context.Context) {
	main := sink{guard: g, lane: broker.LaneMain, rank: rankMain}
	wait.Retry(ctx, func() error { return g.Queue.Prepare(ctx) }, main.Trouble)
	if ctx.Err() != nil {
		return
	}
	main.Trouble(nil)
	for _, s := range []sink{{guard: g, lane: broker.LaneFirst, rank: rankFirst}, {guard: g, lane: broker.LaneReady, rank: rankReady}, main} {
		source := g.Queue.Source(s.lane, s)
		g.mu.Lock()
		g.readers[s.lane].source = source
		g.mu.Unlock()
	}
	g.workers.Go(func() { g.staySignedIn(ctx) })
	g.Log.Info("guarding the queue")
	g.update(func(time.Time) { g.switchesStale.Wake() })

	wait.Retry(ctx, func() error {
		return g.Queue.Register(ctx, state.Note{Time: time.Now().UTC(), Actor: g.Replica})
	}, func(err error) { g.Log.Debug("cannot record that the queue is guarded", zap.Error(err)) })
}

func (g *Guard) sources() (sources []broker.Source) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, r := range g.readers {
		if r.source != nil {
			sources = append(sources, r.source)
		}
	}
	return slices.AppendSeq(sources, maps.Values(g.suspects.taken))
}

func (g *Guard) prepared() bool { return g.readers[broker.LaneMain].source != nil }

// demand adds up the prefetch of all consumers, and of the Shared ones.
func (g *Guard) demand() (all, shared int) {
	for _, a := range g.attachments {
		all += a.prefetch
		if a.feed == door.Shared {
			shared += a.prefetch
		}
	}
	return all, shared
}

// setWindows tells each source, the consumers' own too, how much to read.
func (g *Guard) setWindows() {
	flow, first, main, ready := door.Pending, 0, 0, 0
	all, shared := g.demand()
	if g.stopped() || g.mover.refusal != nil {
		flow = door.Quiet
	}
	if expiring, ok := g.Queue.Guarded.(broker.Expiring); ok {
		expiring.KeepAlive(flow == door.Quiet || g.catchUp.reading && g.catchUp.behind)
	}
	if g.setReading(flow != door.Quiet && g.switches.read > 0 && g.endings.letRead() && all > 0) {
		_, limit := g.policy.Allowance()
		largest := g.largestWindow()
		all, shared = min(all, largest), min(shared, largest)
		// One replica can give back up to twice its prefetch. Holding all of it
		// again keeps the order, should the queue stop once more.
		// A new window is costly, so it moves in steps: some apps change their
		// prefetch with every message.
		first = min(1<<bits.Len(uint(2*all-1)), limit)
		// Once open, the queue stays so while others go first. On JetStream a message
		// that meets a closing window can come again only after those behind it.
		caughtUp := g.caughtUp()
		if caughtUp || g.readers[broker.LaneReady].window > 0 {
			main, ready = min(shared, limit), min(g.merge.window(all), largest, limit)
		}
		if caughtUp && !g.awaitsReady() && !g.yieldsToSuspects() {
			flow = door.Open
		}
	}
	g.readers[broker.LaneFirst].setWindow(first)
	if g.Retiring {
		main = 0
	}
	g.readers[broker.LaneMain].setWindow(main)
	g.readers[broker.LaneReady].setWindow(ready)
	for _, a := range g.attachments {
		flow := flow
		if g.Retiring && a.feed == door.Own && flow == door.Open {
			flow = door.Quiet
		}
		if a.flow != flow {
			a.flow = flow
			a.consumer.Flow(flow)
		}
	}
}

func (r *reader) setWindow(n int) {
	if n != r.window {
		r.window = n
		r.source.SetWindow(n)
	}
}
