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
		if err := q.browse(ctx, placeRoles[place], false, func(s *scan) error { return q.rewrite(ctx, s, place, visit) }); err != nil {
			return err
		}
	}
	return nil
}

// rewrite looks at a lane. What a reader gives back is marked redelivered, which
// the guard takes for a loss, so each message is replaced by a fresh copy. No
// original is acked before the last copy is confirmed: if this process dies, the
// lane begins as it did, and some copies follow.
func (q *queue) rewrite(ctx context.Context, s *scan, place broker.Place, visit func(broker.Waiting) (bool, error)) error {
	if s.left+s.fallen.left() == 0 {
		return nil
	}
	if err := q.takesMessages(ctx); err != nil {
		return err
	}
	var stopped, refused error // by visit, and by the broker
	var spent []stored         // those that are replaced or removed
	// Once begun it goes to the end, whatever becomes of the caller.
	err := s.inChunks(q.ctx, func(chunk []stored) error {
		var originals []stored
		var copies []broker.Copy
		for _, m := range chunk {
			w, marked := content.Waiting(q.owner, m.Raw)
			m.Raw = content.Raw{} // so that no body is kept to the end
			w.Place = place
			remove := false
			if stopped = cmp.Or(stopped, context.Cause(ctx)); stopped == nil {
				remove, stopped = visit(w)
			}
			switch {
			case remove:
				spent = append(spent, m)
			case m.hasFallen():
				// Reading the net marks nothing, and a copy could push another message out of the queue.
			case w.Err == nil:
				originals = append(originals, m)
				copies = append(copies, broker.Copy{
					ID: w.ID, Place: place, Ledger: w.Ledger, Original: w.Original, Marked: marked || m.redelivered,
				})
			}
		}
		// It goes on after a refusal, so that the other messages are still not marked redelivered.
		refused = cmp.Or(refused, broker.Move(originals,
			func([]stored) []error { return q.Store(q.ctx, copies) },
			func(copied []stored) error { spent = append(spent, copied...); return nil }))
		return nil
	})
	return cmp.Or(err, s.remove(q.ctx, spent...), refused, stopped)
}

// takesMessages returns an error if the broker blocks publishers, as a rewrite would then hold the lane until that ends.
func (q *queue) takesMessages(ctx context.Context) error {
	checking, cancel := context.WithTimeout(ctx, publishCheckTimeout)
	defer cancel()
	err := q.broadcast(checking, q.exchange(), "", amqp.Publishing{})
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return errors.New("RabbitMQ takes no messages now, so those first in line could not be put back; clear its memory or disk alarm first")
	}
	return err
}
