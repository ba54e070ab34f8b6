package rabbitmq

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// streamPrefetch bounds how far ahead a stream is read.
	streamPrefetch = 32
	// streamSilence is how long a stream has to send an entry that it is known to have.
	streamSilence = 15 * time.Second
	streamTag     = "reader"
)

var (
	errSilent    = errors.New("it does not answer")
	errNoReplica = errors.New("it has no running replica on this node; if the node is new, see `rabbitmq-streams add_replica`")
)

// streamReader is a consumer of the net, on a channel of its own.
type streamReader struct {
	*channel
	deliveries <-chan amqp.Delivery
}

// consume calls use with a reader that starts at an offset, or at a position that a word names.
func (n *safetyNet) consume(ctx context.Context, from any, prefetch int, use func(streamReader) error) error {
	control, name := n.store.control, n.store.name(roleNet)
	var deliveries <-chan amqp.Delivery
	ch, err := control.open(ctx, func(ch *channel) (err error) {
		if err = ch.Qos(prefetch, 0, false); err == nil {
			deliveries, err = ch.Consume(name, streamTag, false, false, false, false, amqp.Table{"x-stream-offset": from})
		}
		return err
	})
	if err == nil {
		err = use(streamReader{ch, deliveries})
		_ = control.run(ctx, ch.Close)
	}
	if reason, _ := refusal(err, amqp.PreconditionFailed); strings.Contains(reason, "running replica") {
		err = errNoReplica
	}
	return wrap(asNoQueue(err), "reading stream %q", name)
}

func (r streamReader) next(ctx context.Context) (stored, uint64, error) {
	select {
	case d, open := <-r.deliveries:
		if !open {
			return stored{}, 0, errCancelled
		}
		raw := rawOf(d)
		offset := raw.Header("x-stream-offset")
		if len(offset) != 8 {
			return stored{}, 0, errors.New("an entry has no offset")
		}
		return stored{Raw: raw, offset: int64(binary.BigEndian.Uint64(offset))}, d.DeliveryTag, nil
	case <-time.After(streamSilence):
		return stored{}, 0, errSilent
	case <-ctx.Done():
		return stored{}, 0, context.Cause(ctx)
	}
}

// end finds the stream's last entry. AMQP has no word for the end of a stream. But the
// broker sends the last batch in one go, so a cancel that is sent after the batch's first
// entry is answered after its last.
func (n *safetyNet) end(ctx context.Context) (end entryID, err error) {
	err = n.consume(ctx, "last", math.MaxUint16, func(r streamReader) error {
		last, _, err := r.next(ctx)
		if err != nil {
			return err
		}
		err = n.store.control.run(ctx, func() error { return r.Cancel(streamTag, false) })
		for err == nil {
			end = idOf(last)
			last, _, err = r.next(ctx)
		}
		return ignore(err, errCancelled)
	})
	return end, err
}

// read visits the entries from one offset through another, which the stream must have.
func (n *safetyNet) read(ctx context.Context, from, through int64, visit func(stored) error) error {
	return n.consume(ctx, from, streamPrefetch, func(r streamReader) error {
		for {
			m, tag, err := r.next(ctx)
			if err == nil {
				err = visit(m)
			}
			if err != nil || m.offset >= through {
				return err
			}
			if tag%(streamPrefetch/2) == 0 {
				_ = r.Ack(tag, true) // It fails only with the channel, which next then finds.
			}
		}
	})
}
