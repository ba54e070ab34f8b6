package rabbitmq

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
)

const (
	// reserveWait is how long copies wait for the reserve. A declaration that meets a partition takes longer, so
	// the rest is then left for a better time.
	reserveWait = 4 * time.Second
	// reserveAgainAfter spaces the tries at a reserve that could not be made.
	reserveAgainAfter = time.Minute
)

// reserve is the queues that a guarded queue's first failure makes ahead of their use. A queue that is made during a
// partition lacks a member, and a partition is just when messages are put back, suspected or retried.
type reserve struct {
	roles atomic.Pointer[[]role] // nil once they are made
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

// makeReserve makes the reserve if a batch shows a failure. What it does not make is made at its first use.
func (q *queue) makeReserve(ctx context.Context, batch []outgoing) {
	roles := q.reserve.roles.Load()
	failed := slices.ContainsFunc(batch, func(o outgoing) bool { return o.to != roleFirst && o.to != roleReady })
	if roles == nil || !failed || q.reserve.tried.since() < reserveAgainAfter {
		return
	}
	defer q.reserve.tried.reset()
	bounded, cancel := context.WithTimeout(ctx, reserveWait)
	defer cancel()
	for _, o := range batch {
		if q.ensure(ctx, o.to) != nil {
			return // Storing the batch reports it.
		}
	}
	for _, r := range *roles {
		found, err := q.presumedState(bounded, r)
		if err == nil && found == absent {
			err = q.ensure(bounded, r)
		}
		if err != nil {
			q.log.Debug("cannot create a queue ahead of its use", zap.String("queue", q.owner), zap.Error(err))
			return
		}
	}
	q.reserve.roles.Store(nil)
}
