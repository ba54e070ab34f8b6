package rabbitmq

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

// handoverWait is how long a new owner waits for the last one's consumers to go. They go with its lease or just after, but
// a quorum queue counts those of a node that is down for as long as that lasts, though it has taken their messages back.
const handoverWait = 5 * time.Second

// silentOwnerWait is how long it waits after the lease has been deleted. The lease then no longer shows that the last owner
// is gone, and one whose connection is silent keeps its messages until the broker has missed its heartbeats.
const silentOwnerWait = 3*heartbeat + handoverWait

var errTenureEnded = errors.New("the tenure has ended")

// tenure implements [broker.Tenure]. Its lease, its source and its blocked copies have channels of
// one connection, so the broker takes all of them back when the process dies.
type tenure struct {
	*holdings
	lease  *lease
	source atomic.Pointer[orderedSource]
}

// term is a life, such as a tenure's, that any of its holders can end with a reason.
type term struct {
	life    context.Context
	breakBy context.CancelCauseFunc
}

func newTerm(within context.Context) (t term) {
	t.life, t.breakBy = context.WithCancelCause(within)
	return t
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
	life := newTerm(q.life)
	won, err := q.winLease(ctx, life)
	if err != nil {
		life.breakBy(err)
		return nil, wrap(err, "waiting to own queue %q", q.owner)
	}
	if q.SingleActive() {
		// Such an owner begins with the line, which the last one may have been reading.
		line := func(ctx context.Context) (amqp.Queue, error) { return q.depth(ctx, roleFirst) }
		_, _ = countOnceFew(ctx, line, 0, idleConsumerLife) // Its source tells of a failure.
	}
	t := &tenure{holdings: newHoldings(q, life), lease: won}
	q.tenure.Store(t)
	q.workers.Go(func() {
		// The next owner may not be waiting for End.
		if <-t.Broken(); !errors.Is(t.Err(), errTenureEnded) {
			t.letGo()
		}
	})
	return t, nil
}

func (t *tenure) Source(sink broker.Sink, o broker.InOrder) broker.Source {
	s := t.queue.startOrderedSource(t.term, t.handoverEnds, sink, o)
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
		t.letGo()
		return t.lease.free()
	})
}

// letGo leaves all messages to the broker.
func (t *tenure) letGo() {
	if s := t.source.Load(); s != nil {
		s.shut()
	}
	t.giveBack()
}

// handoverEnd returns until when an owner that begins now waits for the last one's consumers to go.
func (q *queue) handoverEnd() time.Time {
	return time.Now().Add(max(handoverWait, silentOwnerWait-q.leaseDeleted.since()))
}

// handoverLeft returns what is left of that wait, but always time enough for a probe to go.
func handoverLeft(ends time.Time) time.Duration { return max(time.Until(ends), idleConsumerLife) }

// countOnceFew counts a queue once it has at most so many consumers, or has had more for a time.
func countOnceFew(ctx context.Context, count func(context.Context) (amqp.Queue, error), most int, within time.Duration) (amqp.Queue, error) {
	found, err := count(ctx)
	for began := time.Now(); err == nil && found.Consumers > most && time.Since(began) < within; {
		wait.Sleep(ctx, max(returnPoll, time.Since(began)/8))
		found, err = count(ctx)
	}
	return found, err
}
