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
	return confirmAll(sent)
}

// confirmAll waits for the server's answer to each write, and returns an error for each.
func confirmAll(sent []confirmation) []error {
	errs := make([]error, len(sent))
	for i, confirm := range sent {
		_, errs[i] = confirm()
	}
	return errs
}
