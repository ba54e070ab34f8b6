package jetstream

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/internal/broker"
)

func streamObject(s ownStream) broker.Object { return broker.Object{Kind: "stream", Name: s.name} }

func (q *queue) Layout([]time.Duration) (objects []broker.Object) {
	for _, r := range roles {
		objects = append(objects, streamObject(q.streams[r]))
	}
	return objects
}

func (q *queue) Review(ctx context.Context) (findings broker.Findings, err error) {
	findings.Unverified = []string{"Whether the account's limits on streams, consumers and storage leave room for antidote's."}
	conn, err := q.link.current(ctx)
	if err != nil {
		return findings, err
	}
	stream, consumer, err := q.examine(ctx, conn)
	if err == nil {
		findings.Conflicts = conflicts(stream, consumer)
	}
	return findings, err
}

// conflicts lists the user's settings that can lose messages which antidote keeps waiting.
func conflicts(stream jetstream.StreamConfig, consumer jetstream.ConsumerConfig) (all []string) {
	if consumer.MaxDeliver > 0 {
		all = append(all, fmt.Sprintf("the consumer has MaxDeliver %d: a message that is in flight at that many restarts is never delivered again; set it to -1",
			consumer.MaxDeliver))
	}
	if stream.MaxAge > 0 {
		all = append(all, fmt.Sprintf("the stream has MaxAge %s: it deletes messages that wait that long, as in a paused or disabled queue", stream.MaxAge))
	}
	if stream.Discard == jetstream.DiscardOld && (stream.MaxMsgs > 0 || stream.MaxBytes > 0 || stream.MaxMsgsPerSubject > 0) {
		all = append(all, "the stream discards its oldest messages at a limit, also those that wait in a paused or disabled queue")
	}
	return all
}

func (q *queue) Retire(ctx context.Context) (retired broker.Retired, err error) {
	conn, err := q.link.current(ctx)
	if err != nil {
		return retired, err
	}
	// All are looked at before any is deleted, and each again at the last moment.
	for _, deleting := range []bool{false, true} {
		for _, r := range roles {
			stream := q.streams[r]
			n, err := conn.countCopies(ctx, stream)
			if err == nil && n > 0 {
				return retired, fmt.Errorf("the stream %s is %w (messages: %d)", stream.name, broker.ErrInUse, n)
			}
			if err == nil && deleting {
				if _, err = call[struct{}](ctx, conn, "STREAM.DELETE."+stream.name, nil); err == nil {
					retired.Deleted = append(retired.Deleted, streamObject(stream))
				}
			}
			if err != nil && !missing(err) {
				return retired, fmt.Errorf("retiring the stream %s: %w", stream.name, err)
			}
		}
	}
	for _, s := range []broker.Switch{broker.SwitchDisabled, broker.SwitchHandlingOff} {
		if err := q.records.Delete(ctx, q.switchKey(s)); err != nil {
			return retired, err
		}
	}
	return retired, nil
}

// countCopies counts all of a stream but the parts, which are few.
func (c *connection) countCopies(ctx context.Context, stream ownStream) (int, error) {
	info, err := c.streamInfo(ctx, stream.name, stream.root+leafPart+".>")
	n := int(info.State.Msgs)
	for _, parts := range info.State.Subjects {
		n -= int(parts)
	}
	return max(n, 0), err
}
