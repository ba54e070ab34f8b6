package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

// This file hands blocked copies over, and removes those that are acked.

// fetched implements [broker.Delivery] for a blocked copy. The delivery in it has no source, and is only read.
type fetched struct {
	*delivery
	place    *blockedPlace
	id       string
	sequence uint64
}

// Fetch waits while the user's consumer is paused, if the tenure has a source, and so works for an app.
func (p *blockedPlace) Fetch(ctx context.Context, ids []string) ([]broker.Delivery, error) {
	t := p.tenure
	ctx, cancel := t.within(ctx)
	defer cancel()
	for t.source.Load() != nil && t.queue.userSettings().paused() && ctx.Err() == nil {
		wait.Sleep(ctx, standbyPoll)
	}
	deliveries := make([]broker.Delivery, len(ids))
	fetching, ctx := errgroup.WithContext(ctx)
	fetching.SetLimit(scanBatch / 2) // The reply to a lookup is in base64.
	for i, id := range ids {
		fetching.Go(func() (err error) {
			deliveries[i], err = p.fetch(ctx, id)
			return err
		})
	}
	if err := fetching.Wait(); err != nil {
		t.fail(fmt.Errorf("fetching a blocked message: %w", err))
	}
	if err := t.Err(); err != nil {
		return nil, err
	}
	return deliveries, nil
}

func (p *blockedPlace) fetch(ctx context.Context, id string) (*fetched, error) {
	t, q := p.tenure, p.tenure.queue
	p.mu.Lock()
	sequence := p.index[id].sequence
	p.mu.Unlock()
	if sequence == 0 {
		return nil, jetstream.ErrMsgNotFound
	}
	conn, err := q.link.await(ctx)
	if err = cmp.Or(t.Err(), err); err != nil {
		return nil, err
	}
	m, err := conn.message(ctx, p.stream.name, lookup{Sequence: sequence})
	if err != nil {
		return nil, err
	} else if m.Subject != p.stem+id {
		return nil, errBlockedAnew
	}
	d := &delivery{headersOnly: q.userSettings().consumer.Config.HeadersOnly}
	header, _ := nats.DecodeHeadersMsg(m.Header)
	if d.copy, d.parts, err = q.readCopy(ctx, conn, p.stream, &nats.Msg{Header: header, Data: m.Data}); err != nil {
		return nil, err
	}
	if s := t.source.Load(); s != nil {
		d.receipt.Scope = s.lastScope()
	}
	d.alive.Store(true)
	return &fetched{delivery: d, place: p, id: id, sequence: sequence}, nil
}

func (d *fetched) Redelivered() bool     { return false }
func (d *fetched) Alive() bool           { return d.alive.Load() && !d.place.tenure.over() }
func (d *fetched) Reject()               { d.Ack() }
func (d *fetched) Outlet() broker.Outlet { return d.place }

func (d *fetched) Ack() {
	p := d.place
	p.mu.Lock()
	defer p.mu.Unlock()
	if !d.Alive() {
		return
	}
	d.alive.Store(false)
	// Another delivery of the same copy may have been acked.
	if p.index[d.id].sequence == d.sequence {
		delete(p.index, d.id)
		p.removals = append(p.removals, d)
		p.acked.Wake()
	}
}

// confirm implements [acknowledged].
func (d *fetched) confirm(ctx context.Context) error {
	if d.alive.Load() {
		return errAckUnsent
	}
	return d.place.awaitRemoval(ctx, func(other *fetched) bool { return other == d })
}

// Flush implements [broker.Outlet].
func (p *blockedPlace) Flush(ctx context.Context) {
	p.mu.Lock()
	latest := slices.Clone(p.removals[max(len(p.removals)-1, 0):])
	p.mu.Unlock()
	_ = p.awaitRemoval(ctx, func(d *fetched) bool { return slices.Contains(latest, d) })
}

// awaitRemoval returns nil when none of the chosen copies waits to be removed.
func (p *blockedPlace) awaitRemoval(ctx context.Context, chosen func(*fetched) bool) error {
	for {
		p.mu.Lock()
		waits, removed := slices.ContainsFunc(p.removals, chosen), p.removed
		p.mu.Unlock()
		if !waits {
			return nil
		}
		wait.Either(ctx, removed, p.tenure.Broken())
		if err := cmp.Or(p.tenure.Err(), ctx.Err()); err != nil {
			return err
		}
	}
}

// removeAcked deletes the acked copies, in batches that follow the order of the acks, until the tenure breaks.
// One that cannot be deleted for as long as a lease lasts breaks it.
func (p *blockedPlace) removeAcked() {
	t := p.tenure
	for wait.For(t.ctx, p.acked) {
		p.mu.Lock()
		batch := slices.Clone(p.removals[:min(len(p.removals), deletesAtOnce)])
		p.mu.Unlock()
		if len(batch) == 0 {
			continue
		}
		began := time.Now()
		wait.Retry(t.ctx, func() error { return p.remove(t.ctx, batch) }, func(err error) {
			if t.queue.log.Debug("cannot remove a blocked message yet", zap.Error(err)); time.Since(began) > leaseValid {
				t.fail(err)
			}
		})
		if t.Err() != nil {
			return
		}
		p.mu.Lock()
		clear(p.removals[:len(batch)])
		p.removals = p.removals[len(batch):]
		close(p.removed)
		p.removed = make(chan struct{})
		p.mu.Unlock()
		p.acked.Wake()
	}
}

// remove sends the deletes in order, so that a kill leaves the later copies and not the earlier ones.
// Any that is not plainly answered is made again with more care.
func (p *blockedPlace) remove(ctx context.Context, batch []*fetched) error {
	conn, err := p.tenure.queue.link.current(ctx)
	if err = cmp.Or(p.tenure.Err(), err); err != nil {
		return err
	}
	sent := make([]func() error, len(batch))
	for i, d := range batch {
		sent[i] = conn.startDelete(ctx, p.stream.name, d.sequence, repeatAfter)
	}
	for i, d := range batch {
		left := d.parts
		if sent[i]() != nil {
			left = append([]uint64{d.sequence}, left...)
		}
		if len(left) > 0 && err == nil {
			if err = p.tenure.Err(); err == nil {
				err = conn.deleteCopy(ctx, p.stream, left[0], left[1:]...)
			}
		}
	}
	return err
}
