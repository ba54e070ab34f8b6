package rabbitmq

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/content"
	"github.com/antidote-mq/antidote/internal/broker"
)

// queue implements [broker.Queue].
type queue struct {
	*vhost
	name   string
	vetted atomic.Bool
	// recorded holds the delays that this process has written a record of.
	recorded sync.Map
	// lineTurn has room for one: see takeLineTurn.
	lineTurn chan struct{}
}

// examine returns nil if the user's queue is there, and can be guarded.
func (q *queue) examine(ctx context.Context) error {
	_, err := q.inspect(ctx, q.name)
	if refusedWith(err, amqp.ResourceLocked) {
		return unguardable(q.name, "it is exclusive to one connection")
	}
	if errors.Is(err, broker.ErrNoQueue) {
		q.vetted.Store(false)
	}
	if err != nil {
		return err
	}
	if !q.vetted.Load() {
		if err := q.vet(ctx); err != nil {
			return err
		}
		q.vetted.Store(true)
	}
	return nil
}

func (q *queue) Prepare(ctx context.Context) error {
	if err := q.examine(ctx); err != nil {
		return err
	}
	defer q.takeTurnToCreate(ctx)()
	group, ctx := errgroup.WithContext(ctx)
	for _, d := range append(q.holders(), q.markers()...) {
		group.Go(func() error { return q.ensure(ctx, d) })
	}
	// Subscribers can bind before the first event.
	group.Go(func() error { return q.control.do(ctx, q.names.events().declare) })
	return group.Wait()
}

// takeTurnToCreate lets a replica that is creating the queues finish. RabbitMQ 3 shows a
// quorum queue before it runs, and breaks the connection of whoever consumes from it then.
// A replica that hangs must not stop the others, so the wait is short.
func (q *queue) takeTurnToCreate(ctx context.Context) (done func()) {
	ctx, cancel := context.WithTimeout(ctx, creationWait)
	defer cancel()
	if on3, _ := ask(ctx, q.control, func(ch *channel) (bool, error) { return ch.on3(), nil }); on3 {
		if unlock, err := q.lock(ctx, q.names.lock(q.names.of("creating", q.name))); err == nil {
			return unlock
		}
	}
	return func() {}
}

func (q *queue) FirstInLine(ctx context.Context) (int, error) {
	return q.depth(ctx, q.names.place(q.name, broker.PlaceFirst, 0))
}

func (q *queue) Suspects(ctx context.Context) (ready, held int, err error) {
	ready, err = q.depth(ctx, q.names.place(q.name, broker.PlaceSuspects, 0))
	return ready, 0, err
}

func (q *queue) Store(ctx context.Context, copies []broker.Copy) []error {
	results := make([]error, len(copies))
	var batch []outgoing
	var positions []int
	for i, c := range copies {
		if c.Place == broker.PlaceRetry {
			if results[i] = q.prepareDelay(ctx, c.Delay); results[i] != nil {
				continue
			}
		}
		positions = append(positions, i)
		batch = append(batch, outgoing{to: q.place(c.Place, c.Delay), pack: func(frameMax int) (amqp.Publishing, error) {
			return content.Pack(q.name, c, frameMax)
		}})
	}
	if slices.ContainsFunc(copies, func(c broker.Copy) bool { return c.Place == broker.PlaceFirst }) {
		defer q.takeLineTurn()()
	}
	for i, err := range q.enqueue(ctx, batch) {
		results[positions[i]] = err
	}
	return results
}

// takeLineTurn keeps copies to the line apart from the cancelling of its consumer, which
// would mark them as lost. A mark does less harm than a hang, so the wait is short.
func (q *queue) takeLineTurn() (done func()) {
	select {
	case q.lineTurn <- struct{}{}:
		return func() { <-q.lineTurn }
	case <-time.After(time.Second):
		return func() {}
	}
}

func (q *queue) prepareDelay(ctx context.Context, delay time.Duration) error {
	if _, done := q.recorded.Load(delay); done {
		return nil
	}
	if err := errors.Join(q.delays.add(ctx, q.name, delay), q.ensure(ctx, q.place(broker.PlaceRetry, delay))); err != nil {
		return err
	}
	q.recorded.Store(delay, true)
	return nil
}

func (q *queue) Switch(ctx context.Context, s broker.Switch) (bool, error) {
	n, err := q.depth(ctx, q.names.marker(q.name, s))
	return n > 0, err
}

func (q *queue) SetSwitch(ctx context.Context, s broker.Switch, on bool) error {
	marker := q.marker(s)
	err := q.ensure(ctx, marker)
	switch {
	case err != nil:
	case on:
		err = q.enqueueOne(ctx, marker, nil)
	default:
		err = q.control.do(ctx, func(ch *channel) error {
			_, err := ch.QueuePurge(marker.name, false)
			return err
		})
	}
	if err != nil {
		return err
	}
	key := broker.Key{Kind: broker.KindSwitch, Queue: q.name, Item: string(s)}
	return records{q.vhost}.hint(ctx, envelope.Entry{Record: broker.Record{Key: key}})
}

func (q *queue) Counts(ctx context.Context) (counts broker.Counts, err error) {
	delays, err := q.delays.of(ctx, q.name)
	add := func(total *int, p broker.Place, delay time.Duration) {
		if err == nil {
			var n int
			n, err = q.depth(ctx, q.names.place(q.name, p, delay))
			*total += n
		}
	}
	for _, delay := range delays {
		add(&counts.Retrying, broker.PlaceRetry, delay)
	}
	add(&counts.Waiting, broker.PlaceFirst, 0)
	add(&counts.Waiting, broker.PlaceSuspects, 0)
	if err == nil {
		counts.Dead, err = q.countDead(ctx)
	}
	if err != nil {
		return counts, err
	}
	main, err := q.inspect(ctx, q.name)
	counts.Waiting += main.Messages
	return counts, err
}

func (q *queue) DeadLetters(ctx context.Context, visit func(broker.DeadLetter) error) error {
	return q.browse(ctx, q.names.place(q.name, broker.PlaceDead, 0), func(s *scan) error {
		s.tellCount(ctx)
		return s.inChunks(ctx, func(d amqp.Delivery) error { return visit(content.DeadLetter(q.name, rawOf(d))) }, func() error { return nil })
	})
}
