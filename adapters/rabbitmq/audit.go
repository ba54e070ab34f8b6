package rabbitmq

import (
	"cmp"
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
)

func auditRole(log broker.AuditLog) role { return role(auditPrefix + log) }

func auditRoles() []role { return mapped(broker.AuditLogs, auditRole) }

func (v *vhost) Append(ctx context.Context, log broker.AuditLog, entries [][]byte) error {
	batch := mapped(entries, func(entry []byte) outgoing { return packed(auditRole(log), amqp.Publishing{Body: entry}) })
	return cmp.Or(v.shared.enqueue(ctx, batch...)...)
}

func (v *vhost) Entries(ctx context.Context, log broker.AuditLog) (entries [][]byte, err error) {
	err = v.browse(ctx, v.shared.name(auditRole(log)), func(s *scan) error {
		return s.visitSmall(ctx, func(m stored) { entries = append(entries, m.Body) })
	})
	return entries, err
}
