package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
)

const (
	// ownAckWait is how soon what a killed sidecar held of antidote's streams comes again.
	ownAckWait = 5 * time.Second
	// ownMaxWaiting has room for the pulls of a large fleet. Each replica keeps one open, and the server's default is 512.
	ownMaxWaiting = 8192

	codeSubjectsOverlap  jetstream.ErrorCode = 10065
	codeMaxBytesRequired jetstream.ErrorCode = 10113
)

func (q *queue) Prepare(ctx context.Context) error {
	conn, err := q.link.current(ctx)
	if err != nil {
		return err
	}
	source, consumer, err := q.examine(ctx, conn)
	if err != nil {
		return err
	}
	q.warn.Do(func() {
		for _, conflict := range conflicts(source, consumer) {
			q.log.Warn(conflict)
		}
	})

	for _, r := range roles {
		if err := q.ensureStream(ctx, conn, q.streamConfig(r), source.Replicas); err != nil {
			return err
		}
	}
	for _, leaf := range lanes {
		if err := ensureConsumer(ctx, conn, q.streams[roleLine], leaf); err != nil {
			return err
		}
	}
	return q.records.ensureBucket(ctx, conn, source.Replicas)
}

// examine returns the user's stream and consumer, if they are there and can be guarded.
func (q *queue) examine(ctx context.Context, conn *connection) (s jetstream.StreamConfig, c jetstream.ConsumerConfig, err error) {
	stream, err := conn.streamInfo(ctx, q.user.stream, "")
	if err != nil {
		return s, c, q.userError(err)
	}
	if q.owns(stream.Config) {
		return s, c, q.unguardable("the stream is one of antidote's own")
	}
	consumer, err := conn.consumerInfo(ctx, q.user)
	if err != nil {
		return s, c, q.userError(err)
	}
	return stream.Config, consumer.Config, q.checkConsumer(consumer.Config)
}

func (a *account) owns(stream jetstream.StreamConfig) bool {
	return stream.Name == a.records.stream || stream.Name == a.auditStream().name || slices.ContainsFunc(roles, func(r role) bool {
		return len(stream.Subjects) == 1 && strings.HasPrefix(stream.Subjects[0], a.prefix+"."+string(r)+".") &&
			stream.Description == streamDescription
	})
}

func (q *queue) unguardable(cause string) error {
	return fmt.Errorf("%s %w: %s", q.user, broker.ErrUnguardable, cause)
}

func (q *queue) checkConsumer(c jetstream.ConsumerConfig) error {
	switch {
	case c.DeliverSubject != "":
		return q.unguardable("it is a push consumer; want a pull consumer")
	case c.AckPolicy != jetstream.AckExplicitPolicy:
		return q.unguardable(fmt.Sprintf("its ack policy is %s; want explicit acks", c.AckPolicy))
	case c.Durable == "":
		return q.unguardable("it is ephemeral; want a durable consumer")
	case c.PriorityPolicy == jetstream.PriorityPolicyPinned:
		return q.unguardable("it is pinned to one client; want another priority policy, or none")
	}
	return nil
}

const streamDescription = "Kept by antidote. It may hold the only copy of a message."

func (q *queue) streamConfig(r role) jetstream.StreamConfig {
	c := jetstream.StreamConfig{
		Name: q.streams[r].name, Description: streamDescription, Subjects: []string{q.streams[r].root + ">"},
		Retention: jetstream.WorkQueuePolicy, Storage: jetstream.FileStorage, Discard: jetstream.DiscardNew,
		MaxBytes: q.storage.MaxBytes,
	}
	if r == roleDead {
		c.Retention, c.MaxAge = jetstream.LimitsPolicy, q.storage.DeadLetterTTLOf(q.user.String())
	}
	return c
}

// ensureStream creates a stream. Of one that exists it changes only the limits
// that want sets, and the replicas if they are configured.
func (a *account) ensureStream(ctx context.Context, conn *connection, want jetstream.StreamConfig, sourceReplicas int) error {
	withStorage := func(c jetstream.StreamConfig) jetstream.StreamConfig {
		c.Replicas = cmp.Or(a.storage.Replicas, c.Replicas, sourceReplicas, 1)
		c.MaxBytes, c.MaxAge = cmp.Or(want.MaxBytes, c.MaxBytes), cmp.Or(want.MaxAge, c.MaxAge)
		// The server then takes the longest duplicate window that its limits and MaxAge allow, up to 2 minutes.
		c.Duplicates = 0
		return c
	}
	info, err := conn.streamInfo(ctx, want.Name, "")
	if missing(err) {
		_, refusal := call[struct{}](ctx, conn, "STREAM.CREATE."+want.Name, withStorage(want))
		if refusal == nil {
			return nil
		}
		// Another replica may have been quicker.
		if info, err = conn.streamInfo(ctx, want.Name, ""); err != nil {
			return fmt.Errorf("creating the stream %s: %w%s", want.Name, refusal, remedy(refusal))
		}
	}
	if err != nil {
		return fmt.Errorf("looking at the stream %s: %w", want.Name, err)
	}
	was, is := info.Config, withStorage(info.Config)
	if is.Replicas == was.Replicas && is.MaxBytes == was.MaxBytes && is.MaxAge == was.MaxAge {
		return nil
	}
	// The server meets a lowered limit by deleting the oldest messages.
	if is.MaxBytes > 0 && is.MaxBytes != was.MaxBytes && info.State.Bytes > uint64(is.MaxBytes) {
		a.log.Warn("a stream holds more than storage.max_bytes, and keeps its old limit until a later start",
			zap.String("stream", want.Name), zap.Uint64("bytes", info.State.Bytes))
		is.MaxBytes = was.MaxBytes
	}
	if _, err := call[struct{}](ctx, conn, "STREAM.UPDATE."+want.Name, is); err != nil {
		return fmt.Errorf("applying the storage settings to the stream %s: %w", want.Name, err)
	}
	return nil
}

func remedy(refusal error) string {
	switch {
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
	_, err := conn.consumerInfo(ctx, name)
	if missing(err) {
		err = conn.createConsumer(ctx, stream.name, jetstream.ConsumerConfig{
			Name: name.consumer, Durable: name.consumer, FilterSubject: stream.root + leaf,
			AckPolicy: jetstream.AckExplicitPolicy, AckWait: ownAckWait, MaxAckPending: -1, MaxWaiting: ownMaxWaiting,
		})
		if err != nil {
			// Another replica may have been quicker.
			if _, absent := conn.consumerInfo(ctx, name); absent == nil {
				err = nil
			}
		}
	}
	if err != nil {
		return fmt.Errorf("creating the consumer %s: %w", name, err)
	}
	return nil
}
