package rabbitmq

import (
	"cmp"
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
)

func auditRole(log broker.AuditLog) role { return role(auditPrefix + log) }

func auditRoles() []role {
	return []role{auditRole(broker.AuditActions), auditRole(broker.AuditQueues), auditRole(broker.AuditMessages)}
}

func (v *vhost) Append(ctx context.Context, log broker.AuditLog, entries [][]byte) error {
	batch := make([]outgoing, len(entries))
	for i, entry := range entries {
		batch[i] = packed(auditRole(log), amqp.Publishing{Body: entry})
	}
	return cmp.Or(v.shared.enqueue(ctx, batch...)...)
}

func (v *vhost) Entries(ctx context.Context, log broker.AuditLog) (entries [][]byte, err error) {
	err = v.browse(ctx, v.shared.name(auditRole(log)), func(s *scan) error {
		return s.visitSmall(ctx, func(m stored) { entries = append(entries, m.Body) })
	})
	return entries, err
}

func (v *vhost) Overhear(ctx context.Context, listening func() error, receive func([]byte) error) error {
	return v.subscribe(ctx, v.names.events(), func(string) error { return listening() }, func(d amqp.Delivery) error { return receive(rawOf(d).Body) })
}

// subscribe passes on all that is sent to an exchange, until something fails or ctx ends.
func (v *vhost) subscribe(ctx context.Context, from exchange, listening func(inbox string) error, receive func(amqp.Delivery) error) error {
	ch, err := v.consuming.open(ctx, nil)
	if err != nil {
		return err
	}
	defer ch.Close()
	defer context.AfterFunc(ctx, func() { _ = ch.Close() })()
	inbox := v.names.inbox()
	deliveries, err := openInbox(ch, inbox, from, "#")
	if err != nil {
		return fmt.Errorf("listening to exchange %q: %w", from.name, err)
	}
	if err := listening(inbox); err != nil {
		return err
	}
	for d := range deliveries {
		if err := receive(d); err != nil {
			return err
		}
	}
	return errCancelled
}
