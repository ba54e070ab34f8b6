package rabbitmq

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
)

func (v *vhost) book(b broker.Book) declaration {
	d := v.quorum(v.names.of("audit", string(b)))
	d.args["x-max-length"] = int32(broker.BookSize)
	return d
}

func (v *vhost) Append(ctx context.Context, b broker.Book, entries [][]byte) error {
	batch := make([]outgoing, len(entries))
	for i, entry := range entries {
		batch[i] = plain(v.book(b), entry)
	}
	for _, err := range v.enqueue(ctx, batch) {
		if err != nil {
			return err
		}
	}
	return nil
}

func (v *vhost) Entries(ctx context.Context, b broker.Book) (entries [][]byte, err error) {
	err = v.browse(ctx, v.book(b).name, func(s *scan) error {
		return s.atOnce(func(d amqp.Delivery) { entries = append(entries, rawOf(d).Body) })
	})
	return entries, err
}

func (v *vhost) Overhear(ctx context.Context, listening func() error, receive func([]byte) error) error {
	return v.hear(ctx, v.names.events(), listening, func(d amqp.Delivery) error { return receive(rawOf(d).Body) })
}

// hear passes on all that is sent to an exchange, until something fails or ctx ends.
func (v *vhost) hear(ctx context.Context, from exchange, listening func() error, receive func(amqp.Delivery) error) error {
	ch, err := await(ctx, v.consuming, v.consuming.open)
	if err != nil {
		return err
	}
	defer ch.Close()
	defer context.AfterFunc(ctx, func() { _ = ch.Close() })()
	deliveries, err := v.openInbox(ch, from)
	if err != nil {
		return fmt.Errorf("listening to exchange %q: %w", from.name, err)
	}
	if err := listening(); err != nil {
		return err
	}
	for d := range deliveries {
		if err := receive(d); err != nil {
			return err
		}
	}
	return errCancelled
}
