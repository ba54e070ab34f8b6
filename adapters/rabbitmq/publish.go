package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
)

// maxUnconfirmed is how many messages one channel publishes before it waits.
// Its buffer of returns is as long, so the client's reader never blocks on it.
const maxUnconfirmed = 256

// Another replica has creationWait to finish creating a quorum queue. RabbitMQ 3.10
// refuses messages for it meanwhile, so one that is safe to repeat is tried again.
const creationWait, creationPoll = 5 * time.Second, 100 * time.Millisecond

var (
	errUnrouted = errors.New("it is not there")
	errNacked   = errors.New("the broker refused the message; the queue is full, or most of its nodes are down")
)

// outgoing is a message for one of antidote's queues.
type outgoing struct {
	to         declaration
	pack       func(frameMax int) (amqp.Publishing, error)
	repeatable bool
}

// enqueue publishes in order, and returns nil for each message that the broker
// has confirmed. A queue that was deleted is made again.
func (v *vhost) enqueue(ctx context.Context, all []outgoing) (results []error) {
	for batch := range slices.Chunk(all, maxUnconfirmed) {
		errs := v.publishBatch(ctx, batch)
		deadline := time.Now().Add(creationWait)
		for i, o := range batch {
			if errors.Is(errs[i], errUnrouted) {
				if errs[i] = v.ensure(ctx, o.to); errs[i] == nil {
					errs[i] = v.publishBatch(ctx, batch[i:i+1])[0]
				}
			}
			for o.repeatable && errors.Is(errs[i], errNacked) && time.Now().Before(deadline) {
				broker.Sleep(ctx, creationPoll)
				errs[i] = v.publishBatch(ctx, batch[i:i+1])[0]
			}
			if errs[i] != nil {
				errs[i] = fmt.Errorf("writing to queue %q: %w", o.to.name, errs[i])
			}
		}
		results = append(results, errs...)
	}
	return results
}

func (v *vhost) enqueueOne(ctx context.Context, to declaration, body []byte) error {
	return v.enqueue(ctx, []outgoing{plain(to, body)})[0]
}

// plain is a message with nothing but a body: a record, an audit entry or a switch.
func plain(to declaration, body []byte) outgoing {
	return outgoing{to: to, repeatable: true, pack: func(int) (amqp.Publishing, error) {
		return amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body}, nil
	}}
}

// publishBatch sets no time-out: a broker that is short of memory confirms
// later, and a second try meanwhile would be a duplicate.
func (v *vhost) publishBatch(ctx context.Context, batch []outgoing) []error {
	errs, err := ask(ctx, v.publishing, func(ch *channel) ([]error, error) {
		errs := make([]error, len(batch))
		confirms := make([]*amqp.DeferredConfirmation, len(batch))
		for i, o := range batch {
			var p amqp.Publishing
			if p, errs[i] = o.pack(ch.conn.Config.FrameSize); errs[i] == nil {
				confirms[i], errs[i] = ch.PublishWithDeferredConfirm("", o.to.name, true, false, p)
			}
		}
		judge(ch, batch, confirms, errs)
		return errs, nil
	})
	if err != nil {
		return slices.Repeat([]error{err}, len(batch))
	}
	return errs
}

// judge waits for the confirms. The broker confirms a message for a missing
// queue too, after returning it; a return names only the queue.
func judge(ch *channel, batch []outgoing, confirms []*amqp.DeferredConfirmation, errs []error) {
	for i, confirm := range confirms {
		if errs[i] == nil && !confirm.Wait() {
			errs[i] = errNacked
		}
	}
	missing := map[string]bool{}
	for len(ch.returns) > 0 {
		missing[(<-ch.returns).RoutingKey] = true
	}
	var closed error
	if ch.IsClosed() {
		closed = ch.cause()
	}
	for i, o := range batch {
		if missing[o.to.name] {
			errs[i] = errUnrouted
		} else if errs[i] != nil && closed != nil {
			errs[i] = closed
		}
	}
}

// broadcast publishes to whoever is bound to one of antidote's exchanges.
func (v *vhost) broadcast(ctx context.Context, to exchange, key string, p amqp.Publishing) error {
	return v.publishing.do(ctx, func(ch *channel) error {
		if err := to.declare(ch); err != nil {
			return err
		}
		return publishOne(ch, to.name, key, p)
	})
}

// publishOne waits for the broker's answer. A nack is no error: it only says
// that some subscriber's queue is full.
func publishOne(ch *channel, exchange, key string, p amqp.Publishing) error {
	confirm, err := ch.PublishWithDeferredConfirm(exchange, key, false, false, p)
	if err == nil && !confirm.Wait() && ch.IsClosed() {
		err = ch.cause()
	}
	if err != nil {
		return fmt.Errorf("publishing to exchange %q: %w", exchange, err)
	}
	return nil
}
