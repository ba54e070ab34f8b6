package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/content"
	"github.com/antidote-mq/antidote/internal/broker"
)

// probeTimeout is how long the broker has to show that it takes messages.
const probeTimeout = 5 * time.Second

func (q *queue) Amend(o broker.Original, changes broker.Amendment) (broker.Original, error) {
	return content.Amend(o, changes)
}

func (q *queue) Sweep(ctx context.Context, visit func([]broker.DeadLetter, broker.Remove) error) error {
	return q.browse(ctx, q.names.place(q.name, broker.PlaceDead, 0), func(s *scan) error {
		s.tellCount(ctx)
		var batch []broker.DeadLetter
		var tags []uint64
		remove := func(_ context.Context, positions []int) error {
			doomed := make([]uint64, len(positions))
			for n, i := range positions {
				doomed[n] = tags[i]
			}
			return s.remove(doomed...)
		}
		return s.inChunks(ctx, func(d amqp.Delivery) error {
			batch, tags = append(batch, content.DeadLetter(q.name, rawOf(d))), append(tags, d.DeliveryTag)
			return nil
		}, func() error {
			defer func() { batch, tags = nil, nil }()
			return visit(batch, remove)
		})
	})
}

func (q *queue) Line(ctx context.Context, visit func(broker.Waiting) (bool, error)) error {
	for _, place := range []broker.Place{broker.PlaceFirst, broker.PlaceSuspects} {
		r := rewrite{queue: q, place: place, visit: visit}
		if err := r.run(ctx); err != nil {
			return err
		}
	}
	return nil
}

// rewrite looks at a lane. What a reader gives back is marked redelivered, which
// the guard takes for a loss, so each message is replaced by a fresh copy. No
// original is acked before the last copy is confirmed: if this process dies, the
// lane begins as it did, and some copies follow.
type rewrite struct {
	*queue
	place broker.Place
	visit func(broker.Waiting) (bool, error)

	stopped error // by visit
	refusal error // of a copy
	copies  []broker.Copy
	tags    []uint64 // of their originals
	spent   []uint64 // of those that are replaced or removed
}

func (r *rewrite) run(ctx context.Context) error {
	name := r.names.place(r.name, r.place, 0)
	if n, err := r.depth(ctx, name); err != nil || n == 0 {
		return err
	}
	if err := r.takesMessages(ctx); err != nil {
		return err
	}
	unlock, err := r.lock(ctx, r.names.lock(name))
	if err != nil {
		return err
	}
	defer unlock()
	// Replicas may be consuming, so the scan does not wait to be alone.
	found, err := r.inspect(ctx, name)
	if err != nil {
		return err
	}
	s := &scan{vhost: r.vhost, name: name, removed: map[uint64]bool{}, left: found.Messages, others: found.Consumers}
	if s.channel, err = await(ctx, r.control, r.control.open); err != nil {
		return err
	}
	defer s.giveBack()

	// Once begun it goes to the end, whatever becomes of the caller.
	err = s.inChunks(r.ctx, func(d amqp.Delivery) error { r.take(ctx, d); return nil }, r.replace)
	return cmp.Or(err, s.remove(r.spent...), r.refusal, r.stopped)
}

// takesMessages keeps a lane from being taken while its copies would have to wait.
func (r *rewrite) takesMessages(ctx context.Context) error {
	probing, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err := r.publishing.do(probing, func(ch *channel) error { return publishOne(ch, "", "", amqp.Publishing{}) })
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return errors.New("RabbitMQ takes no messages now, so those first in line could not be put back; clear its memory or disk alarm first")
	}
	return err
}

func (r *rewrite) take(ctx context.Context, d amqp.Delivery) {
	waiting, marked := content.Waiting(r.name, rawOf(d))
	waiting.Place = r.place
	remove := false
	if r.stopped = cmp.Or(r.stopped, context.Cause(ctx)); r.stopped == nil {
		remove, r.stopped = r.visit(waiting)
	}
	switch {
	case remove:
		r.spent = append(r.spent, d.DeliveryTag)
	case waiting.Err == nil:
		r.tags = append(r.tags, d.DeliveryTag)
		r.copies = append(r.copies, broker.Copy{
			ID: waiting.ID, Place: r.place, Ledger: waiting.Ledger, Original: waiting.Original, Marked: marked || d.Redelivered,
		})
	}
}

// replace goes on after a refusal, as the other messages are still spared the mark.
func (r *rewrite) replace() error {
	for i, err := range r.Store(r.ctx, r.copies) {
		if r.refusal = cmp.Or(r.refusal, err); err == nil {
			r.spent = append(r.spent, r.tags[i])
		}
	}
	r.copies, r.tags = nil, nil
	return nil
}
