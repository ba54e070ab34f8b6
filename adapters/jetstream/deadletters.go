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
	dead := q.streams[roleDead]
	info, err := conn.streamInfo(ctx, dead.name, "")
	if err != nil && !missing(err) {
		return fmt.Errorf("looking at the dead letters: %w", err)
	}
	stem := dead.root + leafLetter + "."
	letters := scan{conn: conn, stream: dead.name, filter: stem + "*", through: info.State.LastSeq}
	return letters.each(ctx, func(m *nats.Msg, _ uint64) error {
		letter, err := q.openLetter(ctx, conn, m)
		if err != nil && !undecodable(err) {
			return err
		}
		letter.ID, letter.Err = strings.TrimPrefix(m.Subject, stem), err
		return visit(letter)
	})
}

func (q *queue) openLetter(ctx context.Context, conn *connection, m *nats.Msg) (broker.DeadLetter, error) {
	payload, _, err := conn.payloadOf(ctx, q.streams[roleDead], m)
	if err != nil {
		return broker.DeadLetter{}, err
	}
	c, err := q.decodeCopy(payload)
	if err != nil {
		return broker.DeadLetter{}, err
	}
	if c.envelope.Death == nil {
		return broker.DeadLetter{}, envelope.ErrMalformed
	}
	return broker.DeadLetter{Death: *c.envelope.Death, Ledger: c.envelope.Ledger, Message: c.message(), Original: c.original}, nil
}
