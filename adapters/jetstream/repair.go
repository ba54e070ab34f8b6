package jetstream

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
)

const (
	// The server's limits on a message's subject and headers.
	maxSubject, maxHeaderBlock = 4000, 64<<10 - 1

	codeSequenceNotFound jetstream.ErrorCode = 10043
	codeDeleteFailed     jetstream.ErrorCode = 10057
)

// deleteCopy removes a copy and its parts. The copy's own sequence goes first, so that no copy is left without its
// parts.
func (c *connection) deleteCopy(ctx context.Context, stream ownStream, own uint64, parts ...uint64) error {
	for _, sequence := range append([]uint64{own}, parts...) {
		// A delete that meets an election is never answered, so it is repeated.
		_, err := c.call(ctx, c.insist, deleteEndpoint+stream.name, deletionOf(sequence))
		if hasCode(err, codeSequenceNotFound) || hasCode(err, codeDeleteFailed) {
			// One code stands for a message that is gone, and for a failure of the store.
			if _, absent := c.message(ctx, stream.name, lookup{Sequence: sequence}); missing(absent) {
				continue
			}
		}
		if err != nil {
			return fmt.Errorf("removing from the stream %s: %w", stream.name, err)
		}
	}
	return nil
}

func (q *queue) Line(ctx context.Context, visit func(broker.Waiting) (bool, error)) error {
	conn, err := q.link.current(ctx)
	if err != nil {
		return err
	}
	if err := q.visitLane(ctx, conn, broker.PlaceFirst, visit); err != nil {
		return err
	}
	return q.visitLane(ctx, conn, broker.PlaceSuspects, visit)
}

// visitLane visits one place's messages by looking them up in the stream: a delivery would count, and a work queue
// allows no second consumer.
func (q *queue) visitLane(ctx context.Context, conn *connection, place broker.Place, visit func(broker.Waiting) (bool, error)) error {
	line, leaf := q.streams[roleLine], lineLeaves[place]
	stream, err := conn.streamInfo(ctx, line.name, "")
	var consumer jetstream.ConsumerInfo
	if err == nil {
		consumer, err = conn.ownConsumerInfo(ctx, line.consumerOf(leaf))
	}
	if err != nil && !missing(err) {
		return fmt.Errorf("looking at the stream %s: %w", line.name, err)
	}
	for next := uint64(1); next <= stream.State.LastSeq; {
		m, found, err := conn.nextMessage(ctx, line.name, line.root+leaf, next)
		if !found || m.Sequence > stream.State.LastSeq {
			return err
		}
		next = m.Sequence + 1
		header, _ := nats.DecodeHeadersMsg(m.Header)
		c, parts, err := q.readCopy(ctx, conn, line, &nats.Msg{Header: header, Data: m.Data})
		waiting := broker.Waiting{Place: place, Err: err}
		if err == nil {
			waiting.ID, waiting.Ledger, waiting.Message, waiting.Original = c.envelope.ID, c.envelope.Ledger, c.message(), c.original
			waiting.Handed = m.Sequence <= consumer.Delivered.Stream
		} else if !undecodable(err) {
			return err
		}
		remove, err := visit(waiting)
		if remove {
			if err := conn.deleteCopy(context.WithoutCancel(ctx), line, m.Sequence, parts...); err != nil {
				return err
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (q *queue) Amend(o broker.Original, changes broker.Amendment) (broker.Original, error) {
	h, err := decodeHead(o.Head)
	if err != nil {
		return o, err
	}
	breaksWord := func(r rune) bool { return r == ' ' || unicode.IsControl(r) }
	if changes.Subject != nil {
		h.subject = *changes.Subject
		if len(h.subject) > maxSubject || strings.ContainsFunc(h.subject, breaksWord) || slices.Contains(strings.Split(h.subject, "."), "") {
			return o, fmt.Errorf("a subject is words joined by dots, with no space, and has at most %d bytes", maxSubject)
		}
	}
	if len(changes.Drop)+len(changes.Add) > 0 {
		header := nats.Header{}
		for _, f := range h.headers() {
			if !slices.Contains(changes.Drop, f.Name) {
				header.Add(f.Name, f.Text)
			}
		}
		for _, f := range changes.Add {
			if f.Name == "" || strings.ContainsFunc(f.Name, breaksWord) || strings.Contains(f.Name, ":") || strings.ContainsAny(f.Text, "\r\n") {
				return o, fmt.Errorf("the header %q needs a name with no space or colon, and a value on one line", f.Name)
			}
			header.Add(f.Name, f.Text)
		}
		if h.block = headerBlock(header); len(h.block) > maxHeaderBlock {
			return o, errors.New("the headers may take at most 64 KiB")
		}
	}
	o.Head = h.encode()
	return o, nil
}

// lineRoom returns how many bytes of retries and redriven messages the line
// stream can take. Half of a limited one is left to messages that are given back:
// were one of those refused, the queue would hold back, and so never read what
// is in its way. The limit is the stream's, as a command may lack the setting.
func (q *queue) lineRoom(ctx context.Context, conn *connection) (int64, error) {
	line, err := conn.streamIfAny(ctx, q.streams[roleLine].name)
	switch {
	case err != nil:
		return 0, fmt.Errorf("looking at the line stream: %w", err)
	case line.Config.MaxBytes <= 0:
		return math.MaxInt64, nil
	default:
		return line.Config.MaxBytes/2 - int64(line.State.Bytes), nil
	}
}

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
