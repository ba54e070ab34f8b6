package jetstream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

var (
	errTenureEnded  = errors.New("this process has given the queue up")
	errLeasePassed  = errors.New("the queue's lease could not be renewed in time")
	errConsumerGone = errors.New("the consumer was deleted, or made anew")
	errNotOwner     = errors.New("this process does not own the queue")
)

// tenure implements [broker.Tenure]. It lasts for as long as its lease is renewed, across reconnects.
type tenure struct {
	*blockedPlace
	queue   *queue
	ctx     context.Context // ends at the break
	fail    context.CancelCauseFunc
	until   atomic.Pointer[time.Time] // when the lease passes
	source  atomic.Pointer[source]
	workers sync.WaitGroup
}

// Own does not wait for what the last owner held. The tenure's source calls that back.
func (q *queue) Own(ctx context.Context) (broker.Tenure, error) {
	// The lease cannot tell two tenures of one handle apart.
	if !wait.For(ctx, q.ownable) {
		return nil, ctx.Err()
	}
	until, err := q.lease.take(ctx)
	if err != nil {
		q.ownable.Wake()
		return nil, fmt.Errorf("taking the lease of %s: %w", q.user, err)
	}
	t := &tenure{queue: q}
	t.ctx, t.fail = context.WithCancelCause(q.link.life)
	t.blockedPlace = newBlockedPlace(t)
	t.until.Store(&until)
	t.workers.Go(t.keepLease)
	t.workers.Go(t.removeAcked)
	q.tenure.Store(t)
	return t, nil
}

// SingleActive is false, as antidote refuses a consumer that is pinned to one client.
func (q *queue) SingleActive() bool { return false }

// keepLease renews the lease until the tenure breaks, and breaks it when it cannot.
func (t *tenure) keepLease() {
	for pause := renewEvery; t.Err() == nil; {
		ctx, cancel := context.WithDeadline(t.ctx, *t.until.Load())
		wait.Sleep(ctx, pause)
		until, err := t.queue.lease.renew(ctx)
		cancel()
		switch {
		case t.Err() != nil:
		case err == nil:
			t.until.Store(&until)
			pause = renewEvery
		case errors.Is(err, errLeaseTaken), errors.Is(err, errLeaseMoved):
			t.fail(err)
		default:
			t.queue.log.Debug("cannot renew the lease yet", zap.Error(err))
			pause = standbyPoll
		}
	}
}

func (t *tenure) Broken() <-chan struct{} { return t.ctx.Done() }

// Err looks at the clock itself: in a process that was frozen, any goroutine may be the first to run.
func (t *tenure) Err() error {
	if time.Until(*t.until.Load()) <= 0 {
		t.fail(errLeasePassed)
	}
	if t.ctx.Err() == nil {
		return nil
	}
	return context.Cause(t.ctx)
}

// over reports whether t has broken. What is of no tenure has nil, which never breaks.
func (t *tenure) over() bool { return t != nil && t.Err() != nil }

// within returns a context that also ends at the break.
func (t *tenure) within(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(t.ctx, cancel)
	return ctx, func() { stop(); cancel() }
}

// Source ignores o.Window, as the stream's sequences give the order.
func (t *tenure) Source(sink broker.Sink, o broker.InOrder) broker.Source {
	s := newSource(t.queue, sink, roleUser, "")
	s.tenure, s.order = t, newSequencer(s, o.Disorder)
	s.start(t.ctx)
	s.workers.Go(s.order.run)
	t.source.Store(s)
	return s
}

func (t *tenure) End() {
	q := t.queue
	briefly := func(do func(context.Context)) {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		do(ctx)
	}
	if s := t.source.Load(); s != nil {
		s.Close()
	}
	briefly(t.Flush)
	t.fail(errTenureEnded)
	t.workers.Wait()
	q.tenure.Store(nil)
	briefly(func(ctx context.Context) {
		if err := q.lease.release(ctx); err != nil {
			q.log.Debug("cannot release the lease; it will pass", zap.Error(err))
		}
	})
	q.ownable.Wake()
}
