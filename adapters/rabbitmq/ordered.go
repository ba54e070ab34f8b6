package rabbitmq

import (
	"context"
	"errors"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/clock"
	"github.com/antidote-mq/antidote/internal/wait"
)

// orderedSource reads the user's queue for a tenure, which breaks when the source fails.
//
// A classic queue puts what it takes back in its old place, so it is read as by any source. A quorum queue keeps the
// order of one consumer's messages only, and puts them behind all that it has taken back before. So there it has one
// consumer at a time, with a window that takes in all that the last one held.
type orderedSource struct {
	*source
	fixed    int // the window on a quorum queue, or zero on a classic one
	disorder *disorder
}

func (q *queue) startOrderedSource(t term, handoverEnds time.Time, sink broker.Sink, o broker.InOrder) *orderedSource {
	s := &orderedSource{disorder: &disorder{Sink: sink, queue: q, tell: o.Disorder}}
	s.source = q.newSource(t.life, broker.LaneMain, s.disorder)
	s.entitled = t.life
	q.workers.Go(func() {
		defer close(s.stopped)
		err := s.run(s.life, handoverEnds, o.Window)
		switch ch := s.channel.Load(); {
		case t.Err() != nil:
		case err != nil && (s.life.Err() == nil || ch != nil && ch.IsClosed()):
			sink.Trouble(err)
			if t.breakBy(err); errors.Is(err, errCancelled) {
				q.forgetTraits()
				q.workers.Go(func() { _ = q.checkUsersQueue(q.life) }) // It tells of a deletion.
			}
		case ch != nil:
			// Deliveries outlive the reading, but not their channel.
			q.workers.Go(func() {
				if reason := <-ch.closes; reason != nil {
					t.breakBy(wrap(reason, "queue %q", s.from))
				}
			})
		}
	})
	return s
}

func (s *orderedSource) run(ctx context.Context, handoverEnds time.Time, window int) error {
	if err := s.queue.checkUsersQueue(ctx); err != nil {
		return err
	}
	k, err := s.queue.askKind(ctx)
	if err != nil {
		return wrap(err, "queue %q", s.from)
	}
	if err := s.disorder.begin(ctx, k, handoverLeft(handoverEnds), func() bool { return s.credit() > 0 }); err != nil {
		return err
	}
	if k != quorumKind {
		return s.read(ctx)
	}
	s.fixed = min(max(window, 1), math.MaxUint16)
	for s.sink.Trouble(nil); err == nil && ctx.Err() == nil; {
		if s.credit() == 0 {
			wait.For(ctx, s.resize)
		} else if err = s.disorder.awaitLastReader(ctx); err == nil {
			err = wrap(s.readOnce(ctx), "queue %q", s.from)
		}
	}
	return err
}

// readOnce runs one consumer of a quorum queue on a channel of its own, until it is paused and holds nothing.
// When ctx ends it leaves the channel open for acks.
func (s *orderedSource) readOnce(ctx context.Context) error {
	ch, err := s.queue.openSourceChannel(ctx)
	if err != nil {
		return err
	}
	s.channel.Store(ch)
	var c *consumer
	for spent := false; ctx.Err() == nil; {
		if !spent && (c == nil || s.credit() > 0) {
			if c, spent, err = s.readUntilPause(ctx, ch, c); err != nil {
				return err
			}
			continue
		}
		if c == nil || c.holding.Load() == 0 {
			s.queue.closeAfterAcks(s.from, ch)
			s.channel.Store(nil)
			break
		}
		select {
		case reason := <-ch.closes:
			return closedBy(reason)
		case <-c.emptied:
		case <-s.resize:
		case <-ctx.Done():
		}
	}
	return nil
}

// readUntilPause goes on with a consumer, or starts one, and reports whether it is of no more use.
//
// A consumer that has credit left is not cancelled. A message could cross with the cancel, and the broker would take that
// back alone and out of its order. What still reaches it waits unread, for the window to open or the channel to close.
func (s *orderedSource) readUntilPause(ctx context.Context, ch *sourceChannel, c *consumer) (_ *consumer, spent bool, err error) {
	s.active <- struct{}{}
	defer func() { <-s.active }()
	if s.credit() == 0 {
		return c, c == nil, nil
	}
	if c == nil {
		if c, err = s.startConsumer(ch, s.fixed, s.outranking()); err != nil {
			return nil, true, err
		}
	}
	defer s.queue.watchdog.Watch(s.from, c)()
	if spent, err = s.pass(ctx, ch, c, func() bool { return s.credit() > 0 }); err != nil || s.entitled.Err() != nil {
		return c, true, err
	}
	err = c.afterArrivals(spent, func() error {
		if c.hasCredit() {
			return nil
		}
		spent = true
		return c.end()
	})
	return c, spent, err
}

// outranking returns the arguments of a consumer that is served before all earlier ones. A quorum queue keeps the consumer
// of an owner whose node has died. When that node is back, it is served for a moment, and its messages then return behind
// later ones. It still gets those for which this one has no credit. A single active consumer needs no rank.
func (s *orderedSource) outranking() amqp.Table {
	if s.queue.SingleActive() {
		return nil
	}
	return amqp.Table{"x-priority": clock.Now().UnixMilli()}
}

func (s *orderedSource) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*closeTimeout)
	defer cancel()
	_ = s.queue.consuming.run(ctx, func() error {
		s.shut()
		return nil
	})
}

// shut stops the source, and closes its channel.
func (s *orderedSource) shut() {
	s.Stop(s.queue.ctx)
	switch ch := s.channel.Load(); {
	case ch == nil || s.queue.ctx.Err() != nil:
	case s.fixed > 0:
		s.queue.closeAfterAcks(s.from, ch)
	default:
		_ = ch.close()
	}
}
