package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
)

func (q *queue) Store(ctx context.Context, copies []broker.Copy) []error {
	conn, err := q.link.current(ctx)
	if err != nil {
		return slices.Repeat([]error{err}, len(copies))
	}
	errs := q.store(ctx, conn, copies)
	noStream := func(err error) bool { return errors.Is(err, jetstream.ErrNoStreamResponse) }
	if slices.ContainsFunc(errs, noStream) && q.prepare(ctx, setUp{}) == nil {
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
		w, err := q.writeOf(c)
		if err == nil && c.Place == broker.PlaceReady {
			if room <= 0 {
				err = cmp.Or(roomErr, errLineCrowded)
			}
			room -= int64(len(w.payload) + headerRoom)
		}
		if err != nil {
			sent[i] = failed(err)
			continue
		}
		sent[i] = conn.send(ctx, w)
	}
	return confirmAll(sent)
}

// writeOf returns the write that puts a copy in its place.
func (q *queue) writeOf(c broker.Copy) (w write, err error) {
	w = write{stream: q.streams[roleLine], leaf: lineLeaves[c.Place], id: c.ID}
	switch {
	case c.Place == broker.PlaceRetry:
		w.stream, w.leaf = q.streams[roleRetry], waitLeaf(c.Delay)
	case c.Place == broker.PlaceDead:
		w.stream, w.leaf, w.unique = q.streams[roleDead], leafLetter+"."+c.ID, true
	case w.leaf == "":
		return w, fmt.Errorf("there is no place %q", c.Place)
	}
	w.payload, err = envelope.Seal(q.user.String(), c)
	w.payload = append(w.payload, c.Original.Body...)
	return w, err
}

// confirmAll waits for the server's answer to each write, and returns an error for each.
func confirmAll(sent []confirmation) []error {
	errs := make([]error, len(sent))
	for i, confirm := range sent {
		_, errs[i] = confirm()
	}
	return errs
}
