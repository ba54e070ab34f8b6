package jetstream

import (
	"context"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
)

func (q *queue) DeadLetters(ctx context.Context, visit func(broker.DeadLetter) error) error {
	return q.eachLetter(ctx, func(letter broker.DeadLetter, _ removal) error { return visit(letter) })
}

// removal deletes one dead letter.
type removal func(context.Context) error

func (q *queue) eachLetter(ctx context.Context, visit func(broker.DeadLetter, removal) error) error {
	conn, err := q.link.current(ctx)
	if err != nil {
		return err
	}
	dead := q.streams[roleDead]
	info, err := conn.streamIfAny(ctx, dead.name)
	if err != nil {
		return fmt.Errorf("looking at the dead letters: %w", err)
	}
	stem := dead.root + leafLetter + "."
	return conn.scan(ctx, dead.name, stem+"*", info.State.LastSeq, func(m *nats.Msg, sequence uint64) error {
		c, parts, err := q.readCopy(ctx, conn, dead, m)
		letter := broker.DeadLetter{ID: strings.TrimPrefix(m.Subject, stem)}
		switch {
		case undecodable(err):
			letter.Err = err
		case err != nil:
			return err
		case c.envelope.Death == nil:
			letter.Err = envelope.ErrMalformed
		default:
			letter.Death, letter.Ledger, letter.Message, letter.Original = *c.envelope.Death, c.envelope.Ledger, c.message(), c.original
		}
		return visit(letter, func(ctx context.Context) error { return conn.deleteCopy(ctx, dead, sequence, parts...) })
	})
}

// readCopy decodes a message of one of antidote's streams, and returns the sequences of its parts.
func (q *queue) readCopy(ctx context.Context, conn *connection, stream ownStream, m *nats.Msg) (*storedCopy, []uint64, error) {
	payload, parts, err := conn.payloadOf(ctx, stream, m)
	if err != nil {
		return nil, nil, err
	}
	c, err := q.decodeCopy(payload)
	return c, parts, err
}

const (
	sweepBatch, sweepBytes = 256, 8 << 20
	deletesAtOnce          = 64
)

func (q *queue) Sweep(ctx context.Context, visit func([]broker.DeadLetter, broker.Remove) error) error {
	var batch []broker.DeadLetter
	var removals []removal
	size := 0
	remove := func(ctx context.Context, positions []int) error {
		var deleting errgroup.Group
		deleting.SetLimit(deletesAtOnce)
		for _, i := range positions {
			deleting.Go(func() error { return removals[i](ctx) })
		}
		return deleting.Wait()
	}
	flush := func() error {
		defer func() { batch, removals, size = nil, nil, 0 }()
		return visit(batch, remove)
	}
	err := q.eachLetter(ctx, func(letter broker.DeadLetter, r removal) error {
		batch, removals, size = append(batch, letter), append(removals, r), size+len(letter.Original.Body)
		if len(batch) < sweepBatch && size < sweepBytes {
			return nil
		}
		return flush()
	})
	if err != nil || len(batch) == 0 {
		return err
	}
	return flush()
}
