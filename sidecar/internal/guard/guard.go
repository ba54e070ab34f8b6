package guard

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/engine"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
	"github.com/antidote-mq/antidote/sidecar/internal/telemetry"
	"github.com/antidote-mq/antidote/sidecar/internal/tracing"
)

// Guard is one queue's sources, calls and consumers. It is safe for concurrent use.
type Guard struct {
	set       *Set
	core      *engine.Guard
	queue     state.Queue
	monitored broker.Monitored
	repairs   broker.Repairs
	turns     state.Turns
	log       *zap.Logger
	metrics   *telemetry.QueueMetrics
	spans     *tracing.Queue

	// These never change, as the policy can.
	ordered bool
	header  string // of its conversations
	vital   bool   // the sidecar was started for this queue, and fails if it cannot be guarded

	reconfigured  wait.Signal
	heardOfCopies atomic.Bool // since [Guard.watchForBlocked] last asked

	deadLettering broker.DeadLettering // nil on a broker that has no such thing

	working  context.Context // ends to stop the workers
	stopWork context.CancelFunc
	workers  sync.WaitGroup
	storing  sync.Mutex // is held over Store, which takes one caller at a time
	fetching sync.Mutex // and this over Fetch
	signedIn bool       // is set by a worker, and read once all have ended

	// Under the set's mutex.
	removed                                      bool
	lanes                                        map[broker.Lane]broker.Source     // empty until the queue is prepared
	suspects                                     map[broker.Delivery]broker.Source // each has a source of its own
	attachments                                  map[*engine.Consumer]*attachment
	tenure                                       broker.Tenure      // until it is ended
	withdraw                                     context.CancelFunc // cuts a running [engine.Own] short
	checked                                      chan struct{}      // closes when a running [engine.Forget] has been answered
	laneTroubles                                 [broker.LaneReady + 1]error
	switchesTrouble, endingTrouble, ownerTrouble error
	toldHeld                                     heldCount
	othersHeld                                   map[string]heldCount // by replica
}

// startGuard is called with the mutex held.
func (s *Set) startGuard(queue state.Queue, last policy.Config) *Guard {
	settings := s.settingsOf(queue.Name, last)
	_, vital := s.Config.Named(queue.Name)
	deadLettering, _ := queue.Guarded.(broker.DeadLettering)
	rejectable := deadLettering != nil && s.Config.Listen != ""
	g := &Guard{
		ordered: settings.Policy.Ordered, header: settings.Policy.ConversationHeader, vital: vital, reconfigured: wait.NewSignal(),
		set: s, queue: queue, turns: queue.NewTurns(), log: s.Log.With(zap.String("queue", queue.Name)),
		metrics: s.Metrics.Queue(queue.Name), spans: s.Traces.Queue(queue.Name),
		suspects: map[broker.Delivery]broker.Source{}, attachments: map[*engine.Consumer]*attachment{}, othersHeld: map[string]heldCount{},
		core: s.engine.Add(engine.Options{
			Queue: queue.Name, Policy: settings.Policy, Removable: settings.Removable, Unlisted: settings.Unlisted,
			Address: s.notifier.Address, Retiring: s.Config.Retiring, ChecksHealth: s.Config.AppHealthURL != "",
			Rejectable: rejectable,
		}),
	}
	g.deadLettering = deadLettering
	whole, _ := s.Broker.Queue(queue.Name) // The name has just been accepted.
	g.monitored, g.repairs = whole, whole
	broker.RefusePush(whole, s.Config.WhyNoPushConsumer(queue.Name))
	if reserving, ok := whole.(broker.Reserving); ok {
		reserving.Reserve(settings.Policy.UsualDelays(rejectable), g.ordered)
	}
	g.working, g.stopWork = context.WithCancel(context.Background())
	g.metrics.State[policy.Enabled].Set(1)
	g.workers.Go(func() { g.prepare(g.working) })
	return g
}

// prepare waits for the broker and the queue, then starts the sources.
func (g *Guard) prepare(ctx context.Context) {
	main := sink{g, broker.LaneMain}
	wait.Retry(ctx, func() error { return g.queue.Prepare(ctx) }, main.Trouble)
	if ctx.Err() != nil {
		return
	}
	main.Trouble(nil)
	g.resumeInOrder(ctx)
	lanes := map[broker.Lane]broker.Source{}
	for _, lane := range []broker.Lane{broker.LaneFirst, broker.LaneReady, broker.LaneMain} {
		// An ordered queue is read by each tenure's own source.
		if lane != broker.LaneMain || !g.ordered {
			lanes[lane] = g.queue.Source(lane, sink{g, lane})
		}
	}
	g.set.mu.Lock()
	g.lanes = lanes
	g.set.mu.Unlock()
	g.workers.Go(func() { g.staySignedIn(ctx) })
	g.log.Info("guarding the queue")
	g.passOnHealth()
	prepared := engine.Prepared{SingleActive: g.queue.SingleActive()}
	if q, ok := g.queue.Guarded.(broker.Prioritized); ok {
		prepared.MaxPriority = q.MaxPriority()
	}
	prepared.DeadLetterExchange = g.deadLettering != nil && g.deadLettering.HasDeadLetterExchange()
	if step(g, prepared); !g.ordered && !prepared.SingleActive {
		g.workers.Go(func() { g.watchForBlocked(ctx) })
	}
	g.stayRegistered(ctx)
}

// sink implements [broker.Sink] for one lane.
type sink struct {
	guard *Guard
	lane  broker.Lane
}

func (s sink) Deliver(d broker.Delivery) { step(s.guard, engine.Delivered{Delivery: d, Lane: s.lane}) }

func (s sink) Trouble(err error) {
	g := s.guard
	// An app's choice of queue must not stop the process, nor a reload's.
	if errors.Is(err, broker.ErrUnguardable) && g.vital {
		g.set.Fail(err)
	}
	g.noteTrouble(&g.laneTroubles[s.lane], err, "cannot read the queue; trying again", "reading the queue")
}

// noteTrouble logs a lasting error when it starts, changes and ends.
func (g *Guard) noteTrouble(trouble *error, is error, starts, ends string) {
	g.set.mu.Lock()
	was := *trouble
	*trouble = is
	g.set.mu.Unlock()
	switch {
	case is != nil && (was == nil || was.Error() != is.Error()):
		g.log.Warn(starts, zap.Error(is))
	case is == nil && was != nil:
		g.log.Info(ends)
	}
}

func (g *Guard) debug(text string) func(error) {
	return func(err error) { g.log.Debug(text, zap.Error(err)) }
}

func (g *Guard) source(lane broker.Lane) broker.Source {
	g.set.mu.Lock()
	defer g.set.mu.Unlock()
	return g.lanes[lane]
}

func (g *Guard) sources() []broker.Source {
	g.set.mu.Lock()
	defer g.set.mu.Unlock()
	return slices.AppendSeq(slices.Collect(maps.Values(g.lanes)), maps.Values(g.suspects))
}

// close is called once the engine takes no more steps for g.
func (g *Guard) close() {
	g.stopWork()
	g.workers.Wait()
	g.endTenure()
	for _, source := range g.sources() {
		source.Close()
	}
	g.signOut()
}
