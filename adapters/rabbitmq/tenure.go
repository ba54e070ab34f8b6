package rabbitmq

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/antidote-mq/antidote/internal/broker"
)

var errTenureEnded = errors.New("the tenure has ended")

// tenure implements [broker.Tenure]. Its lease, its source and its blocked copies have channels of
// one connection, so the broker takes all of them back when the process dies.
type tenure struct {
	*holdings
	lease  *lease
	source atomic.Pointer[orderedSource]
}

// term is the life of a tenure, which any of its parts can end.
type term struct {
	life    context.Context
	breakBy context.CancelCauseFunc
}

func (t term) Broken() <-chan struct{} { return t.life.Done() }
func (t term) Err() error              { return context.Cause(t.life) }

// within returns a context that also ends with the term.
func (t term) within(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(t.life, func() { cancel(t.Err()) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

func (q *queue) Own(ctx context.Context) (broker.Tenure, error) {
	var life term
	life.life, life.breakBy = context.WithCancelCause(q.life)
	won, err := q.winLease(ctx, life)
	if err != nil {
		life.breakBy(err)
		return nil, wrap(err, "waiting to own queue %q", q.owner)
	}
	if q.SingleActive() {
		// Such an owner begins with the line, which the last one may have been reading.
		waiting, cancel := context.WithTimeout(ctx, idleConsumerLife)
		defer cancel()
		if made, _ := q.has(waiting, roleFirst); made {
			_, _ = q.countOnceLeftTo(waiting, q.name(roleFirst), 0)
		}
	}
	t := &tenure{holdings: newHoldings(q, life), lease: won}
	q.tenure.Store(t)
	return t, nil
}

func (t *tenure) Source(sink broker.Sink, o broker.InOrder) broker.Source {
	s := t.queue.startOrderedSource(t.term, sink, o)
	t.source.Store(s)
	return s
}

// End frees the lease last, also if it has stopped waiting by then.
func (t *tenure) End() {
	q := t.queue
	q.tenure.CompareAndSwap(t, nil)
	ctx, cancel := context.WithTimeout(context.Background(), 2*closeTimeout)
	defer cancel()
	_ = q.consuming.run(ctx, func() error { return t.settle(ctx) }) // What is not acked comes again.
	t.breakBy(errTenureEnded)
	_ = q.consuming.run(ctx, func() error {
		if s := t.source.Load(); s != nil {
			s.shut()
		}
		t.giveBack()
		return t.lease.Close()
	})
}
