package telemetry

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

const (
	maxQueuedEvents = 16384
	// reservedForQueues is room for events about queues, which a flood of events about messages cannot take.
	reservedForQueues = 1024
	maxEventBatch     = 256
	eventTimeout      = 10 * time.Second
)

var errTooManyEvents = errors.New("too many events are waiting")

// Events records and publishes events in the background, so that they never
// slow messages. One that does not get through is logged and counted.
type Events struct {
	broker  broker.Broker
	log     *zap.Logger
	sinks   []*sink // the broker, and the webhook if there is one
	abort   context.CancelFunc
	workers sync.WaitGroup
}

// sink holds the events on their way to one place.
type sink struct {
	queue chan *state.Event // holds pointers, as a channel of values would take megabytes while empty
	lost  prometheus.Counter
	log   *zap.Logger
	text  string // logged for each event that is lost
}

// StartEvents starts the publisher, and posts to the webhook if there is one.
func StartEvents(b broker.Broker, webhook string, log *zap.Logger, metrics *Metrics) *Events {
	ctx, abort := context.WithCancel(context.Background())
	e := &Events{broker: b, log: log, abort: abort}
	toBroker := &sink{make(chan *state.Event, maxQueuedEvents), metrics.eventsLost, log, "event not recorded or not published"}
	e.sinks = append(e.sinks, toBroker)
	e.workers.Go(func() { e.publishAll(ctx, toBroker) })
	if webhook != "" {
		toURL := &sink{make(chan *state.Event, maxQueuedEvents), metrics.webhookLost, log, "event not posted to the webhook"}
		e.sinks = append(e.sinks, toURL)
		e.workers.Go(func() { postAll(ctx, toURL, state.NewWebhook(webhook)) })
	}
	return e
}

// Emit queues an event, and never blocks. It must not be called after Stop.
func (e *Events) Emit(event state.Event) {
	for _, o := range e.sinks {
		o.add(event)
	}
}

// Stop sends what is waiting, until ctx ends.
func (e *Events) Stop(ctx context.Context) {
	defer e.abort()
	defer context.AfterFunc(ctx, e.abort)()
	for _, o := range e.sinks {
		close(o.queue)
	}
	e.workers.Wait()
}

func (o *sink) add(event state.Event) {
	if len(o.queue) < maxQueuedEvents-reservedForQueues || event.ReplicaLog() == broker.AuditQueues {
		select {
		case o.queue <- &event:
			return
		default:
		}
	}
	o.count(event, errTooManyEvents)
}

// count counts the event as lost, unless err is nil.
func (o *sink) count(event state.Event, err error) {
	if err != nil {
		o.lost.Inc()
		o.log.Warn(o.text, zap.String("queue", event.Queue), zap.String("type", event.Type), zap.Error(err))
	}
}

func postAll(ctx context.Context, o *sink, webhook *state.Webhook) {
	defer webhook.Close()
	for event := range o.queue {
		o.count(*event, webhook.Post(ctx, *event))
	}
}

func (e *Events) publishAll(ctx context.Context, o *sink) {
	for first := range o.queue {
		batch := []state.Event{*first}
		for len(batch) < maxEventBatch && len(o.queue) > 0 {
			batch = append(batch, *<-o.queue)
		}
		failures := e.record(ctx, batch)
		for _, event := range batch {
			ctx, cancel := context.WithTimeout(ctx, eventTimeout)
			o.count(event, errors.Join(failures[event.ReplicaLog()], event.Announce(ctx, e.broker)))
			cancel()
		}
	}
}

// record writes a batch to the audit log, retrying through a short outage. It returns
// the error of each log that it could not write.
func (e *Events) record(ctx context.Context, batch []state.Event) map[broker.AuditLog]error {
	ctx, cancel := context.WithTimeout(ctx, eventTimeout)
	defer cancel()
	logs, failures := map[broker.AuditLog][]state.Event{}, map[broker.AuditLog]error{}
	for _, event := range batch {
		logs[event.ReplicaLog()] = append(logs[event.ReplicaLog()], event)
	}
	for log, events := range logs {
		failures[log] = context.Cause(ctx)
		wait.Retry(ctx, func() error {
			failures[log] = state.Record(ctx, e.broker, log, events...)
			return failures[log]
		}, func(err error) { e.log.Debug("cannot write to the audit log; trying again", zap.Error(err)) })
	}
	return failures
}
