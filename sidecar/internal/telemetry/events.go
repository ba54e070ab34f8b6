package telemetry

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

const (
	maxQueuedEvents = 16384
	eventTimeout    = 5 * time.Second
)

// Events publishes events in the background, so that they never slow messages.
// One that the broker does not take is logged and counted, not tried again.
type Events struct {
	broker  broker.Broker
	log     *zap.Logger
	metrics *Metrics
	queue   chan state.Event
	abort   context.CancelFunc
	done    chan struct{}
}

// StartEvents starts the publisher.
func StartEvents(b broker.Broker, log *zap.Logger, metrics *Metrics) *Events {
	ctx, abort := context.WithCancel(context.Background())
	e := &Events{
		broker: b, log: log, metrics: metrics,
		queue: make(chan state.Event, maxQueuedEvents), abort: abort, done: make(chan struct{}),
	}
	go e.run(ctx)
	return e
}

// Emit never blocks. It must not be called after Stop.
func (e *Events) Emit(event state.Event) {
	select {
	case e.queue <- event:
	default:
		e.lost(event, zap.String("error", "too many events are waiting"))
	}
}

// Stop publishes what is waiting, until ctx ends.
func (e *Events) Stop(ctx context.Context) {
	defer e.abort()
	defer context.AfterFunc(ctx, e.abort)()
	close(e.queue)
	<-e.done
}

func (e *Events) run(ctx context.Context) {
	defer close(e.done)
	for event := range e.queue {
		ctx, cancel := context.WithTimeout(ctx, eventTimeout)
		if err := event.Announce(ctx, e.broker); err != nil {
			e.lost(event, zap.Error(err))
		}
		cancel()
	}
}

func (e *Events) lost(event state.Event, why zap.Field) {
	e.metrics.eventsLost.Inc()
	e.log.Warn("event not published", zap.String("queue", event.Queue), zap.String("type", event.Type), why)
}
