package jetstream

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/adapters/jetstream/internal/wire"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
)

// delivery implements [broker.Delivery]. JetStream takes an ack from any
// connection, so a delivery outlives the one it came by. It dies with its consumer.
type delivery struct {
	feed    *feed
	raw     *nats.Msg
	receipt wire.Receipt

	// Set before it is handed over.
	payload []byte      // of a message of antidote's streams, with its parts joined
	parts   []uint64    // their sequences
	copy    *storedCopy // the payload, decoded
	block   []byte      // of an original whose headers the client could not parse

	decode  sync.Once
	message *broker.Message

	// Written under the source's mutex.
	alive      atomic.Bool
	handed     bool
	ackSubject string // of the latest time that the server sent it
}

// openCopy decodes a message of the line stream.
func (q *queue) openCopy(_ context.Context, _ *connection, d *delivery) (err error) {
	d.copy, err = q.decodeCopy(d.payload)
	return err
}

// openOriginal has nothing to do, unless the client dropped a malformed header block.
func (q *queue) openOriginal(ctx context.Context, conn *connection, d *delivery) error {
	m := d.raw
	if m.Header != nil || m.Size() == len(m.Subject)+len(m.Reply)+len(m.Data) {
		return nil
	}
	stored, err := conn.message(ctx, q.user.stream, lookup{Sequence: d.receipt.Sequence})
	if err != nil {
		q.log.Warn("cannot read a message's malformed headers; it goes on without them",
			zap.Uint64("stream_sequence", d.receipt.Sequence), zap.Error(err))
	}
	d.block = stored.Header
	return nil
}

func (d *delivery) storedAt() time.Time { return time.Unix(0, d.receipt.Stored) }

// originalHead is the head of a message of the user's stream.
func (d *delivery) originalHead() head {
	h := head{stream: d.feed.name.stream, sequence: d.receipt.Sequence, time: d.storedAt(), subject: d.raw.Subject, block: d.block}
	if h.block == nil {
		h.block = headerBlock(d.raw.Header)
	}
	return h
}

func (d *delivery) Ledger() (policy.Ledger, bool) {
	if d.copy == nil {
		return policy.Ledger{}, false
	}
	return d.copy.envelope.Ledger, true
}

func (d *delivery) Message() *broker.Message {
	d.decode.Do(func() {
		if d.copy != nil {
			d.message = d.copy.message()
			return
		}
		d.message = d.originalHead().message(d.raw.Data, "")
		d.message.ExpiresAt = expiry(d.storedAt(), d.message.Headers)
	})
	return d.message
}

func (d *delivery) Original() broker.Original {
	if d.copy != nil {
		return d.copy.original
	}
	original := broker.Original{Head: d.originalHead().encode(), Body: d.raw.Data}
	if m := d.Message(); firstValue(m.Headers, jetstream.MsgIDHeader) == "" {
		original.AssignedID = m.ID
	}
	return original
}

func (d *delivery) Size() int {
	if d.copy != nil {
		return len(d.copy.original.Head) + len(d.copy.original.Body)
	}
	return d.raw.Size()
}

var errLikeAStatus = errors.New("it has a Status header and no body, so NATS clients take it for the server's status")

func (d *delivery) Unreadable() error {
	if d.copy == nil && len(d.raw.Data) == 0 && statusOf(d.raw).code != "" {
		return errLikeAStatus
	}
	return nil
}

func (d *delivery) Redelivered() bool { return d.receipt.Deliveries > 1 }
func (d *delivery) Alive() bool       { return d.alive.Load() }
func (d *delivery) Ack()              { d.feed.settle(d, wordAck, d.parts) }
func (d *delivery) Reject()           { d.feed.settle(d, wordTerm, d.parts) }

func (d *delivery) Outlet() broker.Outlet { return d.feed }
