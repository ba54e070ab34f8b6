package jetstream

import (
	"context"
	"math"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/adapters/jetstream/internal/wire"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
)

// rescueBatch is how many messages one look rescues at most, so that the checkpoint keeps up.
const rescueBatch = 1024

// rescue copies the messages from the floor up to a sequence that no one has settled, and raises the floor over them.
func (r *rescuer) rescue(ctx context.Context, conn *connection, through uint64) error {
	q, rescued := r.queue, 0
	defer func() {
		if rescued > 0 {
			q.log.Warn("brought back messages that the server may have given up on at MaxDeliver", zap.Int("messages", rescued))
		}
	}()
	var info *jetstream.ConsumerInfo
	for rescued < rescueBatch {
		r.takeAcks()
		m, found, err := q.firstUnsettled(ctx, conn, &q.userSettings().consumer, r.mine.Settled, span{r.mine.Floor + 1, through})
		switch {
		case err != nil:
			return err
		case !found:
			r.mine.Floor = max(r.mine.Floor, through)
			return nil
		case r.acks.covers(m.Sequence):
			return nil
		case info == nil:
			// Another replica may know better.
			if info, err = r.catchUp(ctx, conn); err != nil || r.nothingToRescue(info) {
				return err
			}
			through = min(through, ackFloor(info))
			continue
		}
		if err := q.bringBack(ctx, conn, info, m); err != nil {
			return err
		}
		r.mine.Floor = m.Sequence
		rescued++
		if *info, err = conn.consumerInfo(ctx, q.user); err != nil || !r.mine.fits(info) || r.nothingToRescue(info) {
			return err
		}
	}
	return nil
}

// firstUnsettled returns the first message within a span that is for the consumer, and that settled lacks.
func (q *queue) firstUnsettled(ctx context.Context, conn *connection, consumer *jetstream.ConsumerInfo, settled spans, within span) (storedMessage, bool, error) {
	for from := settled.firstGap(within[0]); from <= within[1]; {
		first := storedMessage{Sequence: math.MaxUint64}
		for _, filter := range filtersOf(&consumer.Config) {
			m, found, err := conn.nextMessage(ctx, q.user.stream, filter, from)
			if err != nil {
				return m, false, err
			} else if found && m.Sequence < first.Sequence {
				first = m
			}
		}
		if first.Sequence > within[1] {
			break
		}
		if from = settled.firstGap(first.Sequence); from != first.Sequence {
			continue
		}
		if skipped, err := q.superseded(ctx, conn, consumer, first); !skipped {
			return first, err == nil, err
		}
		from = settled.firstGap(from + 1)
	}
	return storedMessage{}, false, nil
}

// superseded reports whether a consumer that began with the last message of each subject never delivered m.
func (q *queue) superseded(ctx context.Context, conn *connection, consumer *jetstream.ConsumerInfo, m storedMessage) (bool, error) {
	if consumer.Config.DeliverPolicy != jetstream.DeliverLastPerSubjectPolicy || m.Time.After(consumer.Created) {
		return false, nil
	}
	next, found, err := conn.nextMessage(ctx, q.user.stream, m.Subject, m.Sequence+1)
	return found && !next.Time.After(consumer.Created), err
}

// bringBack copies a message to ready, marked as redelivered, and then acks it. A work queue keeps it until then.
func (q *queue) bringBack(ctx context.Context, conn *connection, consumer *jetstream.ConsumerInfo, m storedMessage) error {
	h := head{stream: q.user.stream, sequence: m.Sequence, time: m.Time, subject: m.Subject, block: m.Header}
	c := broker.Copy{
		// Every replica gives a message the same id, so one that is rescued twice arrives once.
		ID:    digest(strconv.FormatInt(m.Time.UnixNano(), 10), strconv.FormatUint(m.Sequence, 10)),
		Place: broker.PlaceReady, Marked: true, Original: h.original(m.Data),
		Ledger: policy.Ledger{ExpiresAt: q.userSettings().expiry(m.Time, h.headers()).UTC()},
	}
	// A position above the ack floor keeps a replica of the consumer from taking the ack for an old one.
	// The count of 2 says that the position is not that of the message's first delivery.
	ack := wire.Receipt{Queue: q.user.String(), Deliveries: 2, Sequence: m.Sequence, Position: consumer.Delivered.Consumer + 1, Stored: m.Time.UnixNano()}
	return broker.Move([]broker.Copy{c}, func(copies []broker.Copy) []error { return q.Store(ctx, copies) }, func([]broker.Copy) error {
		_, err := repeatUntilAnswered(ctx, func(ctx context.Context) ([]byte, error) { return conn.request(ctx, string(ack.Append(nil)), wordAck) })
		return err
	})
}
