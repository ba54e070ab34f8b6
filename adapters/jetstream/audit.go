package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/internal/broker"
)

// auditBytes limits the audit log in an account that insists on a limit.
const auditBytes = 32 << 20

// auditStream holds the audit logs, with a subject for each.
func (a *account) auditStream() ownStream {
	return ownStream{name: sharedName(a.prefix, "audit"), root: a.prefix + ".audit.", prefix: a.prefix}
}

func (a *account) ensureAudit(ctx context.Context, conn *connection, replicas int) error {
	audit := a.auditStream()
	return a.ensureStream(ctx, conn, streamSpec{
		ownStream: audit, requiredMaxBytes: auditBytes, like: jetstream.StreamConfig{Replicas: replicas},
		config: jetstream.StreamConfig{
			Description: "Kept by antidote: its audit log.", Subjects: []string{audit.root + "*"},
			Discard: jetstream.DiscardOld, MaxMsgsPerSubject: broker.AuditLogSize,
		},
	})
}

// openAudit makes the audit log ready for writes. It looks first, as whoever subscribes to the subject would hide that it is not.
func (a *account) openAudit(ctx context.Context, conn *connection) error {
	info, err := conn.streamIfAny(ctx, a.auditStream().name)
	if slices.Contains(info.Config.Subjects, conn.writePrefix(a.auditStream())+">") || err != nil {
		return err
	}
	bucket, err := conn.streamIfAny(ctx, a.records.bucket.name)
	if err != nil {
		return fmt.Errorf("%w%s", err, remedy(err))
	}
	return a.ensureAudit(ctx, conn, bucket.Config.Replicas)
}

func (a *account) Append(ctx context.Context, log broker.AuditLog, entries [][]byte) error {
	conn, err := a.link.current(ctx)
	if err != nil {
		return err
	}
	if err := a.openAudit(ctx, conn); err != nil {
		return fmt.Errorf("preparing the audit log: %w", err)
	}
	sent := make([]confirmation, len(entries))
	for i, entry := range entries {
		sent[i] = conn.sendWhole(ctx, write{stream: a.auditStream(), leaf: string(log), id: digest(string(entry)), awaitStream: true, payload: entry})
	}
	return cmp.Or(confirmAll(sent)...)
}

func (a *account) Entries(ctx context.Context, log broker.AuditLog) (entries [][]byte, err error) {
	conn, err := a.link.current(ctx)
	if err != nil {
		return nil, err
	}
	audit := a.auditStream()
	info, err := conn.streamIfAny(ctx, audit.name)
	if err != nil {
		return nil, fmt.Errorf("looking at the audit log: %w", err)
	}
	err = conn.scan(ctx, audit.name, audit.root+string(log), info.State.LastSeq, func(m *nats.Msg, _ uint64) error {
		entries = append(entries, m.Data)
		return nil
	})
	return entries, err
}

func (a *account) Overhear(ctx context.Context, listening func() error, receive func([]byte) error) error {
	return a.link.hear(ctx, a.prefix+".events.*", listening, func(conn *connection, m *nats.Msg) error {
		if conn.foreign(m) {
			return nil
		}
		return receive(m.Data)
	})
}
