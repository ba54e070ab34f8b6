package jetstream

import (
	"cmp"
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const streamDescription = "Kept by antidote. It may hold the only copy of a message."

// setUp says how far a preparation goes beyond creating what is missing.
type setUp struct {
	// retention takes away an earlier limit on dead letters if the configuration has
	// none. A command does not, as it may have been run without the configuration.
	retention          bool
	domainSubjectsOnly bool
}

func (q *queue) Prepare(ctx context.Context) error { return q.prepare(ctx, setUp{retention: true}) }

func (q *queue) prepare(ctx context.Context, how setUp) error {
	conn, err := q.link.current(ctx)
	if err != nil {
		return err
	}
	theirs, err := q.readSettings(ctx, conn)
	if err != nil {
		return err
	}
	q.warn.Do(func() {
		for _, conflict := range theirs.conflicts() {
			q.log.Warn(conflict)
		}
	})

	for _, r := range roles {
		if err := q.ensureStream(ctx, conn, q.streamSpec(r, theirs.stream, how)); err != nil {
			return err
		}
	}
	for _, leaf := range lanes {
		if err := ensureConsumer(ctx, conn, q.streams[roleLine], leaf); err != nil {
			return err
		}
	}
	store, err := q.locate(ctx)
	if err != nil {
		return err
	}
	return store.ensure(ctx, theirs.stream)
}

func (q *queue) streamSpec(r role, like jetstream.StreamConfig, how setUp) streamSpec {
	b := streamSpec{ownStream: q.streams[r], like: like, domainSubjectsOnly: how.domainSubjectsOnly, config: jetstream.StreamConfig{
		Description: streamDescription, Subjects: []string{q.streams[r].root + ">"},
		Retention: jetstream.WorkQueuePolicy, Discard: jetstream.DiscardNew, MaxBytes: q.storage.MaxBytes,
	}}
	if r == roleDead {
		b.config.Retention, b.config.MaxAge = jetstream.LimitsPolicy, q.storage.DeadLetterTTLOf(q.user.String())
		if how.retention {
			b.config.MaxAge = cmp.Or(b.config.MaxAge, time.Duration(-1))
		}
	}
	return b
}
