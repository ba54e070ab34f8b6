package jetstream

import (
	"context"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
)

func (q *queue) DeadLetters(ctx context.Context, visit func(broker.DeadLetter) error) error {
	conn, err := q.link.current(ctx)
	if err != nil {
		return err
	}
	return q.eachLetter(ctx, conn, func(letter broker.DeadLetter, _ []uint64) error { return visit(letter) })
}

// eachLetter visits each dead letter with its sequence, followed by those of its parts.
func (q *queue) eachLetter(ctx context.Context, conn *connection, visit func(broker.DeadLetter, []uint64) error) error {
	dead := q.streams[roleDead]
	info, err := conn.streamInfo(ctx, dead.name, "")
	if err != nil && !missing(err) {
		return fmt.Errorf("looking at the dead letters: %w", err)
	}
	stem := dead.root + leafLetter + "."
	letters := scan{conn: conn, stream: dead.name, filter: stem + "*", through: info.State.LastSeq}
	return letters.each(ctx, func(m *nats.Msg, sequence uint64) error {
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
		return visit(letter, append([]uint64{sequence}, parts...))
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
