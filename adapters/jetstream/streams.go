package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"
)

const (
	// ownAckWait is how soon what a killed sidecar held of antidote's streams comes again.
	ownAckWait = 5 * time.Second
	// ownMaxWaiting has room for the pulls of a large fleet. Each replica keeps one open, and the server's default is 512.
	ownMaxWaiting = 8192

	codeSubjectsOverlap  jetstream.ErrorCode = 10065
	codeMaxBytesRequired jetstream.ErrorCode = 10113
)

// streamSpec says how one of antidote's streams should be.
type streamSpec struct {
	ownStream
	// config has, as its one subject, those under which messages are stored. A limit
	// of zero leaves that of an existing stream as it is, and -1 takes it away.
	config jetstream.StreamConfig
	// requiredMaxBytes is the MaxBytes for an account that insists on a limit.
	requiredMaxBytes int64
	// like is the stream whose replicas and placement a new one gets.
	like jetstream.StreamConfig
	// domainSubjectsOnly has the stream take no writes on the subjects that name no domain.
	domainSubjectsOnly bool
}

// ensureStream creates a stream. Of one that exists it changes only the subjects,
// the limits that b sets, and the replicas if they are configured.
func (a *account) ensureStream(ctx context.Context, conn *connection, b streamSpec) error {
	info, err := conn.streamInfo(ctx, b.name, "")
	if missing(err) {
		refusal := a.createStream(ctx, conn, b)
		if refusal == nil {
			return nil
		}
		// Another replica may have been quicker.
		if info, err = conn.streamInfo(ctx, b.name, ""); err != nil {
			return fmt.Errorf("creating the stream %s: %w%s", b.name, refusal, remedy(refusal))
		}
	}
	if err != nil {
		return fmt.Errorf("looking at the stream %s: %w", b.name, err)
	}
	was, is := info.Config, a.withSettings(conn.target, b, info.Config)
	// The server meets a lowered limit by deleting the oldest messages.
	if is.MaxBytes > 0 && is.MaxBytes != was.MaxBytes && info.State.Bytes > uint64(is.MaxBytes) {
		a.log.Warn("a stream holds more than storage.max_bytes, and keeps its old limit until a later start",
			zap.String("stream", b.name), zap.Uint64("bytes", info.State.Bytes))
		is.MaxBytes = was.MaxBytes
	}
	if reflect.DeepEqual(is, was) {
		return nil
	}
	if err := conn.updateStream(ctx, is); err != nil {
		return fmt.Errorf("applying the settings to the stream %s: %w%s", b.name, err, remedy(err))
	}
	return nil
}

func (a *account) createStream(ctx context.Context, conn *connection, b streamSpec) error {
	c := b.config
	c.Name, c.Storage, c.Replicas, c.Placement = b.name, jetstream.FileStorage, max(b.like.Replicas, 1), b.like.Placement
	b.domainSubjectsOnly = b.domainSubjectsOnly || conn.domain != noDomain
	c = a.withSettings(conn.target, b, c)
	err := conn.command(ctx, "STREAM.CREATE."+b.name, c)
	if hasCode(err, codeMaxBytesRequired) && b.requiredMaxBytes > 0 {
		c.MaxBytes = b.requiredMaxBytes
		err = conn.command(ctx, "STREAM.CREATE."+b.name, c)
	}
	return err
}

// updateStream leaves the duplicate window to the server, as createStream does. The
// server takes the longest that its own limit and MaxAge allow, up to 2 minutes.
func (c *connection) updateStream(ctx context.Context, config jetstream.StreamConfig) error {
	config.Duplicates = 0
	return c.command(ctx, "STREAM.UPDATE."+config.Name, config)
}

// withSettings returns c with what the spec and the configuration set.
func (a *account) withSettings(s target, b streamSpec, c jetstream.StreamConfig) jetstream.StreamConfig {
	c.Replicas = cmp.Or(a.storage.Replicas, c.Replicas)
	c.MaxBytes, c.MaxAge = cmp.Or(b.config.MaxBytes, c.MaxBytes), max(cmp.Or(b.config.MaxAge, c.MaxAge), 0)
	if b.prefix == "" {
		return c
	}
	writePrefix := s.writePrefix(b.ownStream) + ">"
	subjects := []string{writePrefix}
	// A replica of a release that knows no domains may still write to the stored subject itself.
	if stored := b.config.Subjects[0]; !b.domainSubjectsOnly && slices.Contains(c.Subjects, stored) {
		subjects = []string{stored, writePrefix}
	}
	c.Subjects, c.SubjectTransform = subjects, &jetstream.SubjectTransformConfig{Source: writePrefix, Destination: b.root + ">"}
	return c
}

func remedy(refusal error) string {
	switch {
	case denied(refusal):
		return "; run `antidote prepare` with a login that may create and change streams"
	case hasCode(refusal, codeSubjectsOverlap):
		return "; set a broker.prefix that no other stream's subjects match"
	case hasCode(refusal, codeMaxBytesRequired):
		return "; set storage.max_bytes"
	}
	return ""
}

// ensureConsumer creates the consumer of one leaf. It has no cap on pending
// messages, so that those which are set aside block no others.
func ensureConsumer(ctx context.Context, conn *connection, stream ownStream, leaf string) error {
	name := stream.consumerOf(leaf)
	_, err := conn.ownConsumerInfo(ctx, name)
	if missing(err) {
		durable := conn.consumerIn(name).consumer
		err = conn.createConsumer(ctx, stream.name, jetstream.ConsumerConfig{
			Name: durable, Durable: durable, FilterSubject: stream.root + leaf,
			AckPolicy: jetstream.AckExplicitPolicy, AckWait: ownAckWait, MaxAckPending: -1, MaxWaiting: ownMaxWaiting,
		})
		if refused(err) {
			// Another replica may have been quicker.
			if _, absent := conn.ownConsumerInfo(ctx, name); absent == nil {
				err = nil
			}
		}
	}
	if err != nil {
		return fmt.Errorf("creating the consumer %s: %w", name, err)
	}
	return nil
}
