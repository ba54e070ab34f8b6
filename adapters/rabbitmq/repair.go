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

// publishCheckTimeout is how long the broker has to show that it takes messages.
const publishCheckTimeout = 5 * time.Second

func (q *queue) Amend(o broker.Original, changes broker.Amendment) (broker.Original, error) {
	return content.Amend(o, changes)
}

func (q *queue) Line(ctx context.Context, visit func(broker.Waiting) (bool, error)) error {
	if err := q.adoptLanes(ctx); err != nil {
		return err
	}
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
	sources []stored // of the copies
	spent   []stored // those that are replaced or removed
}

func (r *rewrite) run(ctx context.Context) error {
	return r.browse(ctx, placeRoles[r.place], false, func(s *scan) error {
		if s.left+s.fallen.left() == 0 {
			return nil
		}
		if err := r.takesMessages(ctx); err != nil {
			return err
		}
		// Once begun it goes to the end, whatever becomes of the caller.
		err := s.inChunks(r.ctx, func(m stored) error { r.take(ctx, m); return nil }, r.replace)
		return cmp.Or(err, s.remove(r.ctx, r.spent...), r.refusal, r.stopped)
	})
}

// takesMessages returns an error if the broker blocks publishers, as a rewrite would then hold the lane until that ends.
func (r *rewrite) takesMessages(ctx context.Context) error {
	checking, cancel := context.WithTimeout(ctx, publishCheckTimeout)
	defer cancel()
	err := r.broadcast(checking, r.exchange(), "", amqp.Publishing{})
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return errors.New("RabbitMQ takes no messages now, so those first in line could not be put back; clear its memory or disk alarm first")
	}
	return err
}

func (r *rewrite) take(ctx context.Context, m stored) {
	waiting, marked := content.Waiting(r.owner, m.Raw)
	m.Raw = content.Raw{} // so that no body is kept to the end
	waiting.Place = r.place
	remove := false
	if r.stopped = cmp.Or(r.stopped, context.Cause(ctx)); r.stopped == nil {
		remove, r.stopped = r.visit(waiting)
	}
	switch {
	case remove:
		r.spent = append(r.spent, m)
	case m.hasFallen():
		// Reading the net marks nothing, and a copy could push another message out of the queue.
	case waiting.Err == nil:
		r.sources = append(r.sources, m)
		r.copies = append(r.copies, broker.Copy{
			ID: waiting.ID, Place: r.place, Ledger: waiting.Ledger, Original: waiting.Original, Marked: marked || m.redelivered,
		})
	}
}

// replace stores the copies of a chunk, and marks the originals of the confirmed ones for removal. It goes on after a
// refusal, so that the other messages are still not marked redelivered.
func (r *rewrite) replace() error {
	r.refusal = cmp.Or(r.refusal, broker.Move(r.sources,
		func([]stored) []error { return r.Store(r.ctx, r.copies) },
		func(copied []stored) error { r.spent = append(r.spent, copied...); return nil }))
	r.copies, r.sources = nil, nil
	return nil
}
