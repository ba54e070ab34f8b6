package rabbitmq

import (
	"context"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
)

const (
	// creationsAtOnce is low, as a flood of declarations can break a node's dead-lettering.
	creationsAtOnce = 2
	// After a declaration has failed, the next waits for a time that doubles between these.
	shortestCreationPause, longestCreationPause = time.Second, 15 * time.Second
	// creationWait is how long another replica has to finish creating a queue.
	creationWait = 5 * time.Second
)

// classic is for exclusive queues, in a vhost whose default kind cannot be exclusive.
var classic = amqp.Table{"x-queue-type": "classic"}

// inspect asks after a queue, and returns [broker.ErrNoQueue] if it is missing. A
// quorum queue that is slow answers with zeros, so use count for a figure that is true.
func (v *vhost) inspect(ctx context.Context, name string) (amqp.Queue, error) {
	found, err := ask(ctx, v.control, func(ch *channel) (amqp.Queue, error) {
		return ch.QueueDeclarePassive(name, false, false, false, false, nil)
	})
	return found, wrap(asNoQueue(err), "queue %q", name)
}

// asNoQueue returns [broker.ErrNoQueue] if the broker says that a queue is missing, and otherwise err. It reads the text
// too, as a queue whose node is down is refused with the same code.
func asNoQueue(err error) error {
	if reason, _ := refusal(err, amqp.NotFound); strings.HasPrefix(reason, "NOT_FOUND - no queue") {
		return broker.ErrNoQueue
	}
	return err
}

// hasQueue reports whether a queue is there. The broker logs each one that is not.
func (v *vhost) hasQueue(ctx context.Context, name string) (bool, error) {
	_, err := v.inspect(ctx, name)
	return err == nil, ignoreMissing(err)
}

// ignoreMissing returns err, unless that is [broker.ErrNoQueue].
func ignoreMissing(err error) error { return ignore(err, broker.ErrNoQueue) }

// hasExchange reports whether an exchange is there. The broker logs each one that is not.
func (v *vhost) hasExchange(ctx context.Context, e exchange) (bool, error) {
	err := v.control.do(ctx, func(ch *channel) error {
		return ch.ExchangeDeclarePassive(e.name, e.kind, true, false, false, false, nil)
	})
	if err != nil && !refusedWith(err, amqp.NotFound) {
		return false, fmt.Errorf("exchange %q: %w", e.name, err)
	}
	return err == nil, nil
}

func (e exchange) declare(ch *channel) error {
	return wrap(ch.ExchangeDeclare(e.name, e.kind, true, false, false, false, nil), "creating exchange %q", e.name)
}

func (e exchange) delete(ch *channel) error {
	return wrap(ch.ExchangeDelete(e.name, false, false), "deleting exchange %q", e.name)
}

// lifetime is how long a declared queue lasts.
type lifetime int

const (
	durable   lifetime = iota
	transient          // until the broker restarts
	exclusive          // until the control connection closes
)

func (v *vhost) declareQueue(ctx context.Context, name string, lasts lifetime, args amqp.Table) error {
	return v.control.do(ctx, func(ch *channel) error {
		_, err := ch.QueueDeclare(name, lasts == durable, false, lasts == exclusive, false, args)
		return err
	})
}

func (v *vhost) deleteQueue(ctx context.Context, name string) error {
	err := v.control.do(ctx, func(ch *channel) error {
		_, err := ch.QueueDelete(name, false, false, false)
		return err
	})
	return wrap(err, "deleting queue %q", name)
}

type creationFailure struct {
	err   error
	at    time.Time
	pause time.Duration
}

// create declares a queue unless it is there. One that exists keeps its arguments:
// declaring it with others would be refused.
func (s *store) create(ctx context.Context, name string, args amqp.Table) error {
	kept, _ := s.failures.Load(name)
	last, _ := kept.(creationFailure)
	if time.Since(last.at) < last.pause {
		return last.err
	}
	select {
	case s.creating <- struct{}{}:
		defer func() { <-s.creating }()
	case <-ctx.Done():
		return fmt.Errorf("waiting to create queue %q: %w", name, context.Cause(ctx))
	}
	if on3, _ := s.on3(ctx); on3 {
		// This lets a replica that is creating the queue finish. RabbitMQ 3 shows a quorum
		// queue before it runs, and breaks the connection of whoever consumes from it then.
		defer tryLock(ctx, creationWait, s.lock, s.names.of("creating", strings.TrimPrefix(name, s.names.prefix+".")))()
	}
	if there, err := s.hasQueue(ctx, name); there || err != nil {
		return err
	}
	err := s.declareQueue(ctx, name, durable, args)
	if err == nil {
		s.failures.Delete(name)
		return nil
	}
	err = fmt.Errorf("creating queue %q: %w", name, err)
	if ctx.Err() == nil {
		s.failures.Store(name, creationFailure{err, time.Now(), min(max(2*last.pause, shortestCreationPause), longestCreationPause)})
	}
	return err
}

func (v *vhost) on3(ctx context.Context) (bool, error) {
	return ask(ctx, v.control, func(ch *channel) (bool, error) { return ch.runs("3."), nil })
}
