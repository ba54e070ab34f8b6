// Package rabbitmq is antidote's adapter for RabbitMQ 3.10 and later. It speaks
// only AMQP, and needs no plugin and no management API.
package rabbitmq

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/content"
	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/relay"
	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/watchdog"
	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/clock"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/door"
)

// vhost implements [broker.Broker].
type vhost struct {
	names   names
	storage config.Storage
	log     *zap.Logger
	// consumerTimeout is the broker's, as the configuration gives it, or zero.
	consumerTimeout time.Duration
	// These are the constants of those names, except in tests.
	migrationQuiet, renewAfter time.Duration

	// A broker that is short of memory stops reading a connection at its first
	// publish. Acks and declarations therefore have connections that never publish.
	// News comes by control, as a braked source can hold up all that comes by consuming.
	consuming, publishing, control *link

	queuesMu sync.RWMutex
	queues   map[string]*queue
	// inventories are by the name of the user's queue.
	inventories *lru.Cache[string, inventory]

	shared *store // what is kept for no one queue
	// creating has a slot for each durable queue that this process may be declaring.
	creating    chan struct{}
	reserving   sync.Mutex // is held while a [reserve] is made
	idleLink    idleLink
	clock       clock.Follower
	news        news
	canary      canary
	maintaining sync.Once // of the shared store
	// noFormat1Records is when the shared records of format 1 were last found missing, or closed to this login.
	noFormat1Records stopwatch
	locks            locks
	leases           atomic.Int64 // counts those that are held or awaited
	// leftNode is when a node was last left for lack of a queue's member.
	leftNode stopwatch
	// These ration the checks of members.
	memberChecks *semaphore.Weighted
	quietChecks  *rate.Limiter
	// noStreams is set if the broker is known to have none, or has refused one for that reason.
	noStreams atomic.Bool
	watchdog  *watchdog.Watchdog

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup
}

// Open returns the broker that c names. It connects when it is first used.
func Open(c config.Broker, s config.Storage, log *zap.Logger) (broker.Broker, error) {
	d, err := newDialer(c)
	if err != nil {
		return nil, err
	}
	v := &vhost{names: names{prefix: c.Prefix, vhost: d.nodes[0].Vhost}, storage: s, log: log, queues: map[string]*queue{}}
	v.consumerTimeout = c.ConsumerTimeout
	v.migrationQuiet, v.renewAfter = migrationQuiet, renewAfter
	v.ctx, v.cancel = context.WithCancel(context.Background())
	v.consuming = &link{vhost: v, dialer: d, role: "consume", heartbeat: heartbeat, brake: wire.Brake{Longest: longestBrake}}
	v.publishing = &link{vhost: v, dialer: d, role: "publish", heartbeat: heartbeat, confirms: true}
	v.control = &link{vhost: v, dialer: d, role: "control", heartbeat: lockHeartbeat, borrowers: make(chan struct{}, maxBorrowers)}
	v.noStreams.Store(s.NoStreams || amazonMQ.MatchString(d.nodes[0].Host))
	v.inventories, _ = lru.New[string, inventory](maxInventories) // it refuses only a size below one
	v.clock.Read, v.clock.Log = v.readClock, log
	v.shared = newStore(v, "")
	v.news.stores = map[string]*store{v.shared.newsExchange().name: v.shared}
	v.creating = make(chan struct{}, creationsAtOnce)
	v.memberChecks, v.quietChecks = semaphore.NewWeighted(memberChecksAtOnce), rate.NewLimiter(rate.Every(quietCheckEvery), 1)
	v.watchdog = watchdog.New(v.ctx, v.countForWatchdog, func(queue string) {
		log.Warn("the broker has dropped the queue's consumers without a cancel; consuming again", zap.String("queue", queue))
	})
	return v, nil
}

// countForWatchdog counts one of antidote's queues, or one of the user's.
func (v *vhost) countForWatchdog(ctx context.Context, name string) (_ watchdog.Counts, err error) {
	var found amqp.Queue
	told := true // Whoever makes one of antidote's queues again announces that.
	if v.names.isOurs(name) {
		found, err = v.count(ctx, name)
	} else {
		q := v.queue(name)
		found, err = q.countUsers(ctx)
		// A classic queue is one process, whose end its consumers' channels see.
		k := q.kind.Load()
		told = k != nil && *k == classicKind
	}
	return watchdog.Counts{Ready: found.Messages, Consumers: found.Consumers, Told: told}, ignoreMissing(err)
}

func (v *vhost) Ping(ctx context.Context) error {
	return v.control.do(ctx, func(*channel) error { return nil })
}

func (v *vhost) Queue(name string) (broker.Queue, error) {
	if err := v.checkName(name); err != nil {
		return nil, err
	}
	return v.queue(name), nil
}

// queue returns the one handle that this process has of a queue.
func (v *vhost) queue(name string) *queue {
	v.queuesMu.Lock()
	defer v.queuesMu.Unlock()
	if v.queues[name] == nil {
		v.queues[name] = newQueue(v, name)
	}
	return v.queues[name]
}

// knownQueue returns nil for a queue that this process has had nothing to do with.
func (v *vhost) knownQueue(name string) *queue {
	v.queuesMu.RLock()
	defer v.queuesMu.RUnlock()
	return v.queues[name]
}

// checkName returns [broker.ErrUnguardable] if a queue's name rules out guarding it.
func (v *vhost) checkName(name string) error {
	switch {
	case name == "" || len(name) > wire.MaxShortString:
		return unguardable(name, fmt.Sprintf("a name has 1 to %d bytes", wire.MaxShortString))
	case strings.HasPrefix(name, "amq."):
		return unguardable(name, "the broker named it")
	case v.names.isOurs(name):
		return unguardable(name, "it is one of antidote's own; see broker.prefix")
	}
	return nil
}

func unguardable(queue, why string) error {
	return fmt.Errorf("queue %q %w: %s", queue, broker.ErrUnguardable, why)
}

func temporary(queue, why string) error {
	return fmt.Errorf("queue %q %w: %s", queue, broker.ErrTemporary, why)
}

// inspectQueue checks a queue of the user's through a handle that is not kept, as apps may name any number.
func (v *vhost) inspectQueue(ctx context.Context, name string) error {
	q := newQueue(v, name)
	defer q.end()
	return q.checkUsersQueue(ctx)
}

func (v *vhost) Records() broker.Records { return records{v} }

func (v *vhost) Announce(ctx context.Context, eventType string, payload []byte) error {
	return v.broadcast(ctx, v.names.events(), eventType, amqp.Publishing{
		ContentType: "application/json", DeliveryMode: amqp.Persistent, Body: payload,
	})
}

func (v *vhost) Close() {
	v.cancel()
	var closing sync.WaitGroup
	for _, l := range []*link{v.consuming, v.publishing, v.control} {
		closing.Go(l.close)
	}
	closing.Go(v.idleLink.close)
	closing.Wait()
	v.workers.Wait()
	v.watchdog.Wait()
}

// Listener implements [door.Listening].
func (v *vhost) Listener(h door.Host) door.Listener {
	d := v.control.dialer
	return relay.New(h, relay.Upstream{
		Vhost: d.nodes[0].Vhost,
		Dial: func(ctx context.Context, greet func(net.Conn) error) error {
			return d.anyNode(ctx, func(_ amqp.URI, conn net.Conn) error { return greet(conn) })
		},
		Watchdog:  v.watchdog,
		CheckName: v.checkName,
		Inspect:   v.inspectQueue,
		Count:     v.countForWatchdog,
		SingleActive: func(name string) bool {
			q := v.knownQueue(name)
			return q != nil && q.SingleActive()
		},
		Unread:     v.unread,
		OnDeletion: func(name string, then func()) func() { return v.queue(name).onDeletion(then) },
		Received: func(name string, c *content.Content) {
			if q := v.knownQueue(name); q != nil {
				q.received(c)
			}
		},
	})
}

// mapped returns the result of f for each item, in order.
func mapped[T, R any](items []T, f func(T) R) []R {
	results := make([]R, len(items))
	for i, item := range items {
		results[i] = f(item)
	}
	return results
}
