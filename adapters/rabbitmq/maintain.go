package rabbitmq

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

const (
	// maintainEvery is the shortest pause between two rounds of a guarded queue's upkeep.
	maintainEvery = 2 * time.Second
	// A store is touched after an eighth of the longest time that the canary has been left alone and lived.
	touchesPerGap = 8
	longestGap    = touchesPerGap * 30 * time.Second
)

// startMaintenance starts the upkeep of a queue that this process guards. It lasts as long as the store.
func (q *queue) startMaintenance() {
	q.maintaining.Do(func() { q.shared.repeatTask("keep the list of queues", nil, q.shared.keepPlaces) })
	q.repeatTask("keep the queue from expiring", nil, q.keepUsersQueue)
	q.repeatTask("keep antidote's queues from expiring", nil, q.keepPlaces)
	q.repeatTask("flag the queue as unused", nil, q.flagWhileUnused())
	q.repeatTask("migrate what format 1 stored", q.migration.wake, q.migrate)
	if len(q.consuming.dialer.nodes) > 1 {
		q.repeatTask("get messages through this node", nil, q.checkMembers)
	}
	if retention := q.storage.DeadLetterTTLOf(q.owner); retention > 0 {
		q.repeatTask("remove old dead letters", nil, func(ctx context.Context) (time.Duration, error) {
			return q.expireDeadLetters(ctx, retention)
		})
	}
}

// every calls step until ctx ends, with a pause that step returns. A wake cuts the pause short.
func (v *vhost) every(ctx context.Context, wake wait.Signal, step func(context.Context) (pause time.Duration)) {
	v.workers.Go(func() {
		for ctx.Err() == nil {
			wait.Either(ctx, time.After(step(ctx)), wake)
		}
	})
}

// repeatTask repeats a step of upkeep. It warns of a failure now and then, unless the broker is away.
func (s *store) repeatTask(what string, wake wait.Signal, step func(context.Context) (time.Duration, error)) {
	warning := rate.Sometimes{Interval: time.Minute}
	s.every(s.life, wake, func(ctx context.Context) time.Duration {
		pause, err := step(ctx)
		if err == nil {
			return pause
		}
		if ctx.Err() == nil && s.Ping(ctx) == nil {
			warning.Do(func() { s.log.Warn("cannot "+what+"; trying again", zap.String("queue", s.owner), zap.Error(err)) })
		}
		return maintainEvery
	})
}

func (q *queue) KeepAlive(on bool) { q.keepAlive.Store(on) }

func (q *queue) keepUsersQueue(ctx context.Context) (time.Duration, error) {
	if !q.keepAlive.Load() {
		return maintainEvery / 2, nil
	}
	return maintainEvery, q.renewUsersQueue(ctx)
}

// renewUsersQueue holds off an expires policy, which AMQP does not show. Asking after a
// classic queue renews it, and a quorum queue needs a consumer.
func (q *queue) renewUsersQueue(ctx context.Context) error {
	found, err := q.inspect(ctx, q.owner)
	if k := q.kind.Load(); err == nil && found.Consumers == 0 && k != nil && *k == quorumKind {
		err = q.touch(ctx, q.owner)
	}
	return ignoreMissing(err)
}

// stopwatch says how long ago something last happened, which at first is long ago. It is safe for concurrent use.
type stopwatch struct{ at atomic.Int64 }

func (w *stopwatch) reset()               { w.at.Store(time.Now().UnixNano()) }
func (w *stopwatch) clear()               { w.at.Store(0) }
func (w *stopwatch) since() time.Duration { return time.Since(time.Unix(0, w.at.Load())) }

// keepPlaces holds off an expires policy from a store's queues, and makes those again that are lost.
// One replica is enough, so each tells the others, and the first that is due does it for all.
func (s *store) keepPlaces(ctx context.Context) (time.Duration, error) {
	pause := maintainEvery/2 + rand.N(maintainEvery/2)
	touchEvery := max(time.Duration(s.canary.lived.Load())/touchesPerGap, maintainEvery)
	if s.touched.since() < touchEvery-maintainEvery/2 {
		return pause, nil
	}
	roles, err := s.roles(ctx)
	failures, some, withPresence := []error{err}, false, s.presenceIsDue()
	for _, r := range roles {
		if r == rolePresence && !withPresence {
			continue
		}
		made, err := s.has(ctx, r)
		if made {
			some, err = true, s.keepPlace(ctx, r)
		}
		failures = append(failures, err)
	}
	if err := errors.Join(failures...); err != nil || !some {
		return pause, err
	}
	s.canary.start.Do(func() { s.workers.Go(s.testCanaries) })
	s.touched.reset()
	if withPresence {
		s.keptPresence.reset()
	}
	// A broker's alarm blocks publishers, and must not hold the next round up.
	if s.announcingTouch.CompareAndSwap(false, true) {
		s.workers.Go(func() {
			defer s.announcingTouch.Store(false)
			_ = s.announce(ctx, kindTouched, "")
		})
	}
	return pause, nil
}

// presenceIsDue lets the records of replicas be touched a quarter as often as the rest. That spares
// every idle pod requests, and if a touch is missed, the replicas that run write theirs again.
func (s *store) presenceIsDue() bool {
	return s.keptPresence.since() >= time.Duration(s.canary.lived.Load())/2
}

func (s *store) keepPlace(ctx context.Context, r role) error {
	found, err := s.inspect(ctx, s.name(r))
	switch {
	case errors.Is(err, broker.ErrNoQueue):
		return s.recreateIfLost(ctx, r)
	case err != nil || found.Consumers > 0 || r == roleNet:
		return err
	}
	return s.touch(ctx, s.name(r))
}

// canary is a queue that shows how short a catch-all expires policy is, by being left alone
// for longer and longer. Each touch adds to a queue's log, so touches are as rare as is safe.
type canary struct {
	start sync.Once
	lived atomic.Int64 // the last gap that it outlived
}

// testCanaries makes a canary, and a new one whenever that has gone, until Close.
func (v *vhost) testCanaries() {
	for v.ctx.Err() == nil {
		name := v.names.inbox()
		v.canary.lived.Store(0)
		// If this fails, the next look finds no canary, and touches stay frequent.
		_ = v.declareQueue(v.ctx, name, exclusive, classic)
		for gap := touchesPerGap * maintainEvery; ; gap = min(2*gap, longestGap) {
			wait.Sleep(v.ctx, gap)
			if alive, _ := v.hasQueue(v.ctx, name); !alive {
				break
			}
			v.canary.lived.Store(int64(gap))
		}
	}
}
