package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
)

// write is a payload on its way to one of antidote's streams.
type write struct {
	stream   ownStream
	leaf     string
	id       string // by which the server knows a repeat
	unique   bool   // a message that is already on the subject is a repeat, however old
	manifest bool
	payload  []byte
}

func (q *queue) Store(ctx context.Context, copies []broker.Copy) []error {
	conn, err := q.link.current(ctx)
	if err != nil {
		return slices.Repeat([]error{err}, len(copies))
	}
	errs := q.store(ctx, conn, copies)
	noStream := func(err error) bool { return errors.Is(err, jetstream.ErrNoStreamResponse) }
	if slices.ContainsFunc(errs, noStream) && q.Prepare(ctx) == nil {
		for i, err := range errs {
			if noStream(err) {
				errs[i] = q.store(ctx, conn, copies[i:i+1])[0]
			}
		}
	}
	for _, c := range copies {
		if c.Place != broker.PlaceRetry {
			continue
		}
		if _, known := q.promoted.Load(waitLeaf(c.Delay)); !known {
			q.newDelay.Wake()
		}
	}
	return errs
}

func (q *queue) store(ctx context.Context, conn *connection, copies []broker.Copy) []error {
	var room int64
	var roomErr error
	if slices.ContainsFunc(copies, func(c broker.Copy) bool { return c.Place == broker.PlaceReady }) {
		room, roomErr = q.lineRoom(ctx, conn)
	}
	sent := make([]confirmation, len(copies))
	for i, c := range copies {
		p, known := places[c.Place]
		if !known {
			sent[i] = failed(fmt.Errorf("there is no place %q", c.Place))
			continue
		}
		sealed, err := envelope.Seal(q.user.String(), c)
		if err != nil {
			sent[i] = failed(err)
			continue
		}
		if c.Place == broker.PlaceReady {
			if room <= 0 {
				sent[i] = failed(cmp.Or(roomErr, errLineCrowded))
				continue
			}
			room -= int64(len(sealed) + len(c.Original.Body) + headerRoom)
		}
		sent[i] = conn.send(ctx, write{
			stream: q.streams[p.role], leaf: p.leaf(c), id: c.ID, unique: p.unique,
			payload: append(sealed, c.Original.Body...),
		})
	}
	errs := make([]error, len(copies))
	for i, confirm := range sent {
		errs[i] = confirm()
	}
	return errs
}

// confirmation waits for the server's word on a write.
type confirmation func() error

func failed(err error) confirmation { return func() error { return err } }

// send starts a write, in parts if need be. Writes are stored in the order in which they are sent.
func (c *connection) send(ctx context.Context, w write) confirmation {
	if size := c.partSize(w.stream); len(w.payload) > size {
		var err error
		if w.payload, err = c.storeParts(ctx, w, size); err != nil {
			return failed(err)
		}
		w.manifest = true
	}
	return c.sendWhole(ctx, w)
}

func (w write) message() *nats.Msg {
	header := nats.Header{jetstream.MsgIDHeader: {w.id}, jetstream.ExpectedStreamHeader: {w.stream.name}}
	if w.unique {
		header.Set(jetstream.ExpectedLastSubjSeqHeader, "0")
	}
	if w.manifest {
		header.Set(manifestHeader, "true")
	}
	return &nats.Msg{Subject: w.stream.root + w.leaf, Header: header, Data: w.payload}
}

func (c *connection) sendWhole(ctx context.Context, w write) confirmation {
	answer := c.startWrite(ctx, w)
	return func() error {
		err := answer()
		if errors.Is(err, errIDHeld) {
			w.id = anotherID(w.id)
			err = c.startWrite(ctx, w)()
		}
		if w.taken(err) {
			_, err = c.message(ctx, w.stream.name, lookup{LastOn: w.stream.root + w.leaf})
		}
		if err != nil {
			return fmt.Errorf("writing to the stream %s: %w", w.stream.name, c.explain(err))
		}
		return nil
	}
}

// taken reports whether the server's answer says that an earlier try may be on the write's subject.
func (w write) taken(answer error) bool {
	return w.unique && hasCode(answer, jetstream.JSErrCodeStreamWrongLastSequence)
}

func (c *connection) startWrite(ctx context.Context, w write) confirmation {
	// The client's own retries would reorder the writes.
	future, err := c.js.PublishMsgAsync(w.message(), jetstream.WithRetryAttempts(0), jetstream.WithStallWait(requestTimeout))
	if err != nil {
		return failed(err)
	}
	sentAt := time.Now()
	return func() error { return c.awaitAnswer(ctx, w, future, sentAt) }
}

// awaitAnswer repeats a write while its first try has no answer. Confirmations
// are awaited in order, so writes that were all lost keep theirs.
func (c *connection) awaitAnswer(ctx context.Context, w write, first jetstream.PubAckFuture, sentAt time.Time) error {
	// The pause lets an answer that is here already go before a repeat that is overdue.
	const pause = time.Millisecond
	for {
		select {
		case ack := <-first.Ok():
			_, err := placeOf(ack, nil)
			return err
		case err := <-first.Err():
			_, err = placeOf(nil, err)
			return err
		case <-c.closed:
			return c.lost()
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(max(time.Until(sentAt.Add(repeatAfter)), pause)):
		}
		sentAt = time.Now()
		brief, cancel := context.WithTimeout(ctx, repeatAfter)
		_, err := placeOf(c.js.PublishMsg(brief, w.message(), jetstream.WithRetryAttempts(0)))
		cancel()
		// Any other refusal may only say that the first try is still being stored.
		if err == nil || w.taken(err) || errors.Is(err, jetstream.ErrNoStreamResponse) {
			return err
		}
	}
}
