// Package guard is the engine. A Guard stands between one queue's sources and
// the consumers that attach to it. It alone asks the policy, and acts on its answers.
//
// All of a guard's state is under one mutex. Every entry point changes what it
// must and then calls advance, which derives the rest: offers, windows and what
// to give back. No I/O happens under the mutex.
package guard

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/conversation"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
	"github.com/antidote-mq/antidote/sidecar/internal/telemetry"
	"github.com/antidote-mq/antidote/sidecar/internal/tracing"
)

// Options is what a guard is made from.
type Options struct {
	Queue    state.Queue
	Policy   policy.Config
	Replica  string
	Gate     *Gate
	Log      *zap.Logger
	Metrics  *telemetry.QueueMetrics
	Spans    *tracing.Queue // nil while tracing is off
	Emit     func(state.Event)
	Notifier *conversation.Notifier
	// Retiring leaves the user's queue to others, and offers only what antidote has stored.
	Retiring bool
	// Unguardable is told if the queue turns out to be of a kind that cannot be guarded.
	Unguardable func(error)
}

// Guard guards one queue. It is safe for concurrent use.
type Guard struct {
	Options
	life    context.Context // ends last of all, in Close
	endLife context.CancelFunc
	working context.Context // ends to stop the workers
	cancel  context.CancelFunc
	workers sync.WaitGroup
	// signedIn is set by a worker, and read once all have ended.
	signedIn bool

	// Each wakes one of the workers.
	movesReady, switchesStale, behindAgain, suspectsStale wait.Signal
	progress                                              wait.Signal // wakes Drain

	mu          sync.Mutex
	closed      bool
	policy      *policy.Queue
	reported    policy.Status // the status last told to logs and events
	attachments []*attachment
	turn        int // the attachment that is offered to next
	shared      line
	inFlight    map[uint64]*held
	delayed     map[*held]*time.Timer
	lastOffer   uint64
	lastOfferAt time.Time
	late        late
	suspects    suspects
	held        int
	readers     [lanes]reader
	readAhead   readAhead
	probeTimer  alarm
	graceTimer  alarm
	catchUp     catchUp
	merge       merge
	switches    switches
	endings     endings
	mover       mover
}

// Start starts a guard. It waits by itself for the broker and the queue.
func Start(o Options) *Guard {
	ctx, cancel := context.WithCancel(context.Background())
	g := &Guard{
		Options: o, working: ctx, cancel: cancel,
		movesReady: wait.NewSignal(), switchesStale: wait.NewSignal(),
		behindAgain: wait.NewSignal(), suspectsStale: wait.NewSignal(), progress: wait.NewSignal(),
		suspects: suspects{taken: map[*held]broker.Source{}, turns: o.Queue.NewTurns()},
		policy:   policy.New(o.Policy, o.Replica),
		inFlight: map[uint64]*held{},
		delayed:  map[*held]*time.Timer{},
		switches: switches{wanted: 1},
		endings:  newEndings(o.Policy),
	}
	g.life, g.endLife = context.WithCancel(context.Background())
	g.Log = o.Log.With(zap.String("queue", o.Queue.Name))
	g.reported = g.policy.Status()
	g.Metrics.State[policy.Enabled].Set(1)
	o.Gate.add(g)
	g.workers.Go(func() { g.prepare(ctx) })
	g.workers.Go(func() { g.followSwitches(ctx) })
	g.workers.Go(func() { g.followFirstInLine(ctx) })
	g.workers.Go(func() { g.followSuspects(ctx) })
	g.workers.Go(func() { g.followEndings(ctx) })
	g.workers.Go(func() { g.storeMoves(ctx) })
	return g
}

// update runs change under the mutex, then advances.
func (g *Guard) update(change func(now time.Time)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return
	}
	now := time.Now()
	change(now)
	g.advance(now)
}

// locked reads under the mutex.
func locked[T any](g *Guard, read func() T) T {
	g.mu.Lock()
	defer g.mu.Unlock()
	return read()
}

// wake advances after time has passed, or the gate has changed.
func (g *Guard) wake() { g.update(func(time.Time) {}) }

func (g *Guard) advance(now time.Time) {
	g.policy.Tick(now)
	g.probeTimer.set(g.policy.NextTick(), g)
	g.reportStatus()
	g.considerClearing(now)
	// Windows come before offers, as opening one starts the wait for those first
	// in line; and again after, as offers can end that wait or a round of probes.
	g.setWindows()
	for g.dispatch(now) {
		g.setWindows()
	}
	g.giveBackUnwanted(now)
	if g.Gate.draining.Load() {
		g.progress.Wake()
	}
}

// stopped reports whether nothing may be offered for some time.
func (g *Guard) stopped() bool {
	offers, _ := g.policy.Allowance()
	return offers == 0 || g.Gate.draining.Load()
}

// Status returns this replica's view of the queue.
func (g *Guard) Status() state.Replica {
	g.mu.Lock()
	defer g.mu.Unlock()
	status := g.policy.Status()
	r := state.Replica{ID: g.Replica, State: status.State, Reason: status.Reason, Since: status.Since.UTC(), Held: g.held}
	if g.mover.refusal != nil {
		r.Reason = state.HoldingBack + g.mover.refusal.Error()
	}
	for _, reader := range g.readers {
		if r.Reason == "" && reader.trouble != nil {
			r.Reason = "not reading: " + reader.trouble.Error()
		}
	}
	if r.Reason == "" && g.endings.trouble != nil && !g.endings.current() {
		r.Reason = "not reading: " + g.endings.trouble.Error()
	}
	return r
}

// Drain waits, once the gate is closed, until the guard holds no message or
// ctx ends.
func (g *Guard) Drain(ctx context.Context) {
	for _, source := range g.sources() {
		source.Stop(ctx)
	}
	for g.busy() {
		select {
		case <-g.progress:
		case <-ctx.Done():
			return
		}
	}
}

func (g *Guard) busy() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.held > 0 || g.switches.toDisable != nil
}

// Close stops the guard. What it still holds is left to the broker.
func (g *Guard) Close() {
	g.mu.Lock()
	g.closed = true
	g.probeTimer.set(time.Time{}, nil)
	g.graceTimer.set(time.Time{}, nil)
	g.catchUp.readyTimer.set(time.Time{}, nil)
	g.merge.timer.set(time.Time{}, nil)
	for _, timer := range g.delayed {
		timer.Stop()
	}
	g.mu.Unlock()

	g.cancel()
	g.workers.Wait()
	for _, source := range g.sources() {
		source.Close()
	}
	g.Gate.remove(g)
	g.signOut()
	g.endLife()
}

// alarm is a timer that is set by its deadline, as often as one likes.
type alarm struct {
	at    time.Time
	timer *time.Timer
}

// set arranges for g to be woken at the given time; the zero time clears it.
func (a *alarm) set(at time.Time, g *Guard) {
	if at.Equal(a.at) {
		return
	}
	if a.timer != nil {
		a.timer.Stop()
	}
	a.at, a.timer = at, nil
	if !at.IsZero() {
		a.timer = time.AfterFunc(time.Until(at), g.wake)
	}
}
