package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/content"
	"github.com/antidote-mq/antidote/internal/broker"
)

// noticeTimeout keeps a sender's queue that never confirms from stopping ours.
const noticeTimeout = 10 * time.Second

// Send publishes through the default exchange, so the notice reaches one queue and no more.
func (v *vhost) Send(ctx context.Context, n broker.Notice) error {
	waiting, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	pack := func(frameMax int) (amqp.Publishing, error) { return content.Notice(n, frameMax) }
	err := v.publishBatch(waiting, "", outgoing{to: role(n.To), pack: pack})[0]
	switch {
	// No queue is behind such an address, and older brokers return even what they pass on.
	case strings.HasPrefix(n.To, directReplyTo+".") && ignore(err, errUnrouted) == nil,
		errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
		return broker.ErrUnconfirmed
	case errors.Is(err, errUnrouted), errors.Is(err, errNacked), refusedWith(err, amqp.AccessRefused), refusedWith(err, amqp.PreconditionFailed):
		return fmt.Errorf("%w: %w", broker.ErrUndeliverable, err)
	}
	return err
}
