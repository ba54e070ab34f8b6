package rabbitmq

import (
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
)

// directReplyTo is the broker's own address for answers, which needs no queue.
const directReplyTo = "amq.rabbitmq.reply-to"

// subscribe passes on what is sent to a fanout, until Close. It calls listening
// each time it has begun to.
func (v *vhost) subscribe(from exchange, listening func(), receive func(amqp.Delivery)) {
	v.workers.Go(func() {
		broker.Persist(v.ctx, func() error {
			return v.hear(v.ctx, from, func() error { listening(); return nil }, func(d amqp.Delivery) error { receive(d); return nil })
		}, func(err error) {
			v.log.Debug("not listening to other replicas", zap.String("exchange", from.name), zap.Error(err))
		})
	})
}

func (v *vhost) openInbox(ch *channel, from exchange) (<-chan amqp.Delivery, error) {
	if err := from.declare(ch); err != nil {
		return nil, err
	}
	name := v.names.inbox()
	if _, err := ch.QueueDeclare(name, false, true, true, false, classic); err != nil {
		return nil, err
	}
	deliveries, err := ch.Consume(name, "", true, false, false, false, nil)
	if err != nil {
		return nil, err
	}
	return deliveries, ch.QueueBind(name, "#", from.name, false, nil)
}

func (v *vhost) Answer(reply func() []byte) {
	v.subscribe(v.names.replicas(), func() {}, func(d amqp.Delivery) { v.reply(d, reply) })
}

func (v *vhost) Ask(ctx context.Context, wait time.Duration) ([][]byte, error) {
	return ask(ctx, v.publishing, func(ch *channel) (replies [][]byte, err error) {
		defer ch.Close()
		to := v.names.replicas()
		err = ch.ExchangeDeclarePassive(to.name, to.kind, true, false, false, false, nil)
		if refusedWith(err, amqp.NotFound) {
			return nil, nil // no replica has ever run
		}
		var answers <-chan amqp.Delivery
		if err == nil {
			answers, err = ch.Consume(directReplyTo, "", true, false, false, false, nil)
		}
		if err == nil {
			err = ch.Publish(to.name, "", false, false, amqp.Publishing{ReplyTo: directReplyTo})
		}
		if err != nil {
			return nil, fmt.Errorf("asking the replicas: %w", err)
		}
		defer time.AfterFunc(wait, func() { _ = ch.Close() }).Stop()
		for d := range answers {
			replies = append(replies, rawOf(d).Body)
		}
		return replies, nil
	})
}
