package jetstream

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/internal/broker"
)

// auditBytes limits the audit log in an account that insists on a limit.
const auditBytes = 32 << 20

// auditStream holds the audit log, with a subject for each book.
func (a *account) auditStream() ownStream {
	return ownStream{name: sharedName(a.prefix, "audit"), root: a.prefix + ".audit."}
}

func (a *account) ensureAudit(ctx context.Context, conn *connection) error {
	audit := a.auditStream()
	bucket, _ := conn.streamInfo(ctx, a.records.stream, "")
	return a.ensureShared(ctx, conn, jetstream.StreamConfig{
		Name: audit.name, Description: "Kept by antidote: its audit log.", Subjects: []string{audit.root + "*"},
		Storage: jetstream.FileStorage, Discard: jetstream.DiscardOld, MaxMsgsPerSubject: broker.BookSize,
	}, auditBytes, bucket.Config.Replicas)
}

func (a *account) Append(ctx context.Context, book broker.Book, entries [][]byte) error {
	conn, err := a.link.current(ctx)
	if err != nil {
		return err
	}
	// Whoever subscribes to the subject would hide that the stream is missing.
	if _, err = conn.streamInfo(ctx, a.auditStream().name, ""); missing(err) {
		err = a.ensureAudit(ctx, conn)
	}
	if err != nil {
		return fmt.Errorf("preparing the audit log: %w", err)
	}
	sent := make([]confirmation, len(entries))
	for i, entry := range entries {
		sent[i] = conn.sendWhole(ctx, write{stream: a.auditStream(), leaf: string(book), id: digest(string(entry)), payload: entry})
	}
	for _, confirm := range sent {
		if err := confirm(); err != nil {
			return err
		}
	}
	return nil
}

func (a *account) Entries(ctx context.Context, book broker.Book) (entries [][]byte, err error) {
	conn, err := a.link.current(ctx)
	if err != nil {
		return nil, err
	}
	audit := a.auditStream()
	info, err := conn.streamInfo(ctx, audit.name, "")
	if err != nil && !missing(err) {
		return nil, fmt.Errorf("looking at the audit log: %w", err)
	}
	all := scan{conn: conn, stream: audit.name, filter: audit.root + string(book), through: info.State.LastSeq}
	err = all.each(ctx, func(m *nats.Msg, _ uint64) error {
		entries = append(entries, m.Data)
		return nil
	})
	return entries, err
}

func (a *account) Overhear(ctx context.Context, listening func() error, receive func([]byte) error) error {
	return a.link.hear(ctx, a.prefix+".events.*", listening, func(m *nats.Msg) error { return receive(m.Data) })
}
