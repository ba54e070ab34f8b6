package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
)

// declaration is one of antidote's durable queues, or the user's.
type declaration struct {
	name string
	args amqp.Table // nil for the user's, which is never created
}

// quorum declares a queue that never drops a message for being read too often.
// The limit cannot be -1, which on 3.10 drops a message at its first return.
func (v *vhost) quorum(name string) declaration {
	args := amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(math.MaxInt32)}
	if v.storage.Replicas > 0 {
		args["x-quorum-initial-group-size"] = int32(v.storage.Replicas)
	}
	return declaration{name: name, args: args}
}

func (q *queue) place(p broker.Place, delay time.Duration) declaration {
	if p == broker.PlaceReady {
		return declaration{name: q.name}
	}
	d := q.quorum(q.names.place(q.name, p, delay))
	// At-least-once dead-lettering needs this too, and is silently off without it.
	d.args["x-overflow"] = "reject-publish"
	if q.storage.MaxBytes > 0 {
		d.args["x-max-length-bytes"] = q.storage.MaxBytes
	}
	switch {
	case p == broker.PlaceRetry:
		d.args["x-message-ttl"] = delay.Milliseconds()
		d.args["x-dead-letter-exchange"], d.args["x-dead-letter-routing-key"] = "", q.name
		d.args["x-dead-letter-strategy"] = "at-least-once"
	case p == broker.PlaceDead && q.storage.DeadLetterTTL > 0:
		d.args["x-message-ttl"] = q.storage.DeadLetterTTL.Milliseconds()
	}
	return d
}

// marker is a switch, which is on while its queue holds a message. Nothing may
// consume from it: a message that is held is neither counted nor purged.
func (q *queue) marker(s broker.Switch) declaration {
	d := q.quorum(q.names.marker(q.name, s))
	d.args["x-max-length"] = int32(1)
	return d
}

// inspect returns a queue's counts, or [broker.ErrNoQueue].
func (v *vhost) inspect(ctx context.Context, name string) (amqp.Queue, error) {
	found, err := ask(ctx, v.control, func(ch *channel) (amqp.Queue, error) {
		return ch.QueueDeclarePassive(name, false, false, false, false, nil)
	})
	// A queue whose node is down is refused with the same code, in other words.
	if reason, ok := refusal(err, amqp.NotFound); ok && strings.HasPrefix(reason, "NOT_FOUND - no queue") {
		err = broker.ErrNoQueue
	}
	if err != nil {
		return found, fmt.Errorf("queue %q: %w", name, err)
	}
	return found, nil
}

// depth counts a queue's ready messages. A missing queue has none.
func (v *vhost) depth(ctx context.Context, name string) (int, error) {
	found, err := v.inspect(ctx, name)
	if errors.Is(err, broker.ErrNoQueue) {
		return 0, nil
	}
	return found.Messages, err
}

// ensure creates a queue that is missing. One that exists keeps its arguments:
// declaring it with others would be refused.
func (v *vhost) ensure(ctx context.Context, d declaration) error {
	if _, err := v.inspect(ctx, d.name); !errors.Is(err, broker.ErrNoQueue) || d.args == nil {
		return err
	}
	err := v.control.do(ctx, func(ch *channel) error {
		_, err := ch.QueueDeclare(d.name, true, false, false, false, d.args)
		return err
	})
	if err != nil {
		return fmt.Errorf("creating queue %q: %w", d.name, err)
	}
	return nil
}

func (e exchange) declare(ch *channel) error {
	if err := ch.ExchangeDeclare(e.name, e.kind, true, false, false, false, nil); err != nil {
		return fmt.Errorf("creating exchange %q: %w", e.name, err)
	}
	return nil
}

// classic is for exclusive queues, in a vhost whose default kind cannot be exclusive.
var classic = amqp.Table{"x-queue-type": "classic"}
