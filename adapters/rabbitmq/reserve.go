package rabbitmq

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
)

const (
	// reserveWait is how long copies wait for the reserve. A declaration that meets a partition takes longer, so
	// the rest is then left for a better time.
	reserveWait = 4 * time.Second
	// reserveAgainAfter spaces the tries at a reserve that could not be made.
	reserveAgainAfter = time.Minute
	// headroom is how many more queues the reserve leaves room for.
	headroom = 6
)

// reserve is the queues that a guarded queue's first failure makes ahead of their use. A queue that is made during a
// partition lacks a member, and a partition is just when messages are put back, suspected or retried.
type reserve struct {
	roles atomic.Pointer[[]role] // nil once they are made or refused
	tried stopwatch
}

// Reserve implements [broker.Reserving].
func (q *queue) Reserve(delays []time.Duration, ordered bool) {
	// The most needed come first, in case the broker limits the number of queues.
	roles := []role{roleDead, roleFirst, roleSuspects, roleRecords, roleReady}
	if ordered {
		roles = slices.Insert(roles, 0, roleBlocked)
	}
	q.reserve.roles.Store(new(append(roles, mapped(delays, waitRole)...)))
}

// makeReserve makes the reserve, and the audit logs that replicas write, if a batch shows a failure.
// What it does not make is made at its first use.
func (q *queue) makeReserve(ctx context.Context, batch []outgoing) {
	roles := q.reserve.roles.Load()
	failed := slices.ContainsFunc(batch, func(o outgoing) bool { return o.to != roleFirst && o.to != roleReady })
	// When many queues fail at once, their copies come first. The next failure tries again.
	if roles == nil || !failed || q.reserve.tried.since() < reserveAgainAfter || !q.reserving.TryLock() {
		return
	}
	defer q.reserving.Unlock()
	defer q.reserve.tried.reset()
	bounded, cancel := context.WithTimeout(ctx, reserveWait)
	defer cancel()
	for _, o := range batch {
		if q.ensure(ctx, o.to) != nil {
			return // Storing the batch reports it.
		}
	}
	err := q.makeAbsent(bounded, *roles)
	if err == nil {
		err = q.shared.makeAbsent(bounded, []role{auditRole(broker.AuditMessages), auditRole(broker.AuditQueues)})
	}
	switch {
	case refusedWith(err, amqp.PreconditionFailed):
		q.log.Warn("cannot create antidote's queues ahead of their use; if a limit is the cause, raise it",
			zap.String("queue", q.owner), zap.Error(err))
	case err != nil:
		q.log.Debug("cannot create antidote's queues ahead of their use; trying again later", zap.String("queue", q.owner), zap.Error(err))
		return
	}
	q.reserve.roles.Store(nil)
}

// makeAbsent makes the queues of those roles that have none. Meanwhile it holds some exclusive
// queues, so that under a limit on queues it leaves room for the locks and the commands' audit logs.
func (s *store) makeAbsent(ctx context.Context, roles []role) error {
	var held []string
	defer func() {
		s.workers.Go(func() {
			for _, name := range held {
				_ = s.deleteQueue(s.ctx, name) // It goes with its connection at the latest.
			}
		})
	}()
	for _, r := range roles {
		if found, err := s.presumedState(ctx, r); err != nil {
			return err
		} else if found != absent {
			continue
		}
		for len(held) < headroom {
			held = append(held, s.names.inbox())
			if err := s.declareQueue(ctx, held[len(held)-1], exclusive, classic); err != nil {
				return err
			}
		}
		if err := s.ensure(ctx, r); err != nil {
			return err
		}
	}
	return nil
}
