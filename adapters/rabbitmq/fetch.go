package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/content"
	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/broker"
)

const (
	// renewAfter is how long a copy is held before it is given back and taken again. It is well below the default consumer_timeout.
	renewAfter = 20 * time.Minute
	// renewAtOnce bounds how long a Fetch waits behind a renewal.
	renewAtOnce = 256
	// netGap is how many entries of the net are sooner read through than passed over by a new reader.
	netGap = 64
)

var errGone = errors.New("a blocked message is gone")

func (h *holdings) takeTurn(ctx context.Context) (done func(), err error) {
	select {
	case h.turn <- struct{}{}:
		return func() { <-h.turn }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (h *holdings) Fetch(ctx context.Context, ids []string) ([]broker.Delivery, error) {
	ctx, cancel := h.within(ctx)
	defer cancel()
	deliveries, err := h.fetch(ctx, ids)
	return deliveries, h.breakAt(wrap(err, "fetching from queue %q", h.shelves.from))
}

func (h *holdings) fetch(ctx context.Context, ids []string) ([]broker.Delivery, error) {
	done, err := h.takeTurn(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	all, bodies := make([]*holding, len(ids)), map[*holding]content.Raw{}
	h.mu.Lock()
	for i, id := range ids {
		if all[i] = h.byID[id]; all[i] == nil || all[i].acked || !all[i].kept {
			err = fmt.Errorf("%w: %s", errGone, id)
		}
		bodies[all[i]] = content.Raw{}
	}
	h.wanted = bodies
	h.mu.Unlock()
	if err = cmp.Or(h.Err(), err); err == nil {
		err = h.redeliver(ctx, all)
	}
	h.mu.Lock()
	h.wanted = nil
	h.mu.Unlock()
	if err == nil {
		err = h.readFallen(ctx, bodies)
	}
	if err != nil {
		return nil, err
	}
	return mapped(all, func(held *holding) broker.Delivery {
		d := &blockedDelivery{holdings: h, held: held}
		d.Fill(bodies[held], false)
		d.Unseal(h.queue.owner)
		return d
	}), nil
}

// redeliver gives copies back, and returns when each has come again or is found in the net, where a policy may send it instead.
func (h *holdings) redeliver(ctx context.Context, all []*holding) error {
	var spots []spot
	h.mu.Lock()
	for _, held := range all {
		taken := held.takeOffShelves()
		spots, held.away = append(spots, taken...), held.away+int16(len(taken))
	}
	h.mu.Unlock()
	if err := h.shelves.release(spots, wire.BasicNack); err != nil {
		return err
	}
	pause := fallPause
	if h.queue.net.fallCount() > 0 {
		pause /= 10
	}
	look := time.After(pause)
	for deadline := time.Now().Add(returnWait); ; {
		h.mu.Lock()
		for len(all) > 0 && all[0].away == 0 {
			all, deadline = all[1:], time.Now().Add(returnWait)
		}
		h.mu.Unlock()
		if len(all) == 0 {
			return nil
		} else if time.Now().After(deadline) {
			return fmt.Errorf("%w, or the queue does not answer: %s", errGone, all[0].id)
		}
		select {
		case <-h.arrived:
		case <-look:
			if err := h.takeFallen(ctx, false); err != nil {
				return err
			}
			look = time.After(pause)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// readFallen fills in the bodies that are missing, from the net.
func (h *holdings) readFallen(ctx context.Context, bodies map[*holding]content.Raw) error {
	missing := map[int64]*holding{}
	var offsets []int64
	h.mu.Lock()
	for held, raw := range bodies {
		if raw.Properties == nil {
			offset := int64(held.spots[0].at)
			missing[offset], offsets = held, append(offsets, offset)
		}
	}
	h.mu.Unlock()
	for slices.Sort(offsets); len(offsets) > 0; {
		n := 1
		for n < len(offsets) && offsets[n]-offsets[n-1] <= netGap {
			n++
		}
		err := h.queue.net.read(ctx, offsets[0], offsets[n-1], func(m stored) error {
			// The stream may have been cut off, or made again.
			if held := missing[m.offset]; held != nil {
				if w, _ := content.Waiting(h.queue.owner, m.Raw); w.ID == held.id {
					bodies[held] = m.Raw
					delete(missing, m.offset)
				}
			}
			return nil
		})
		if offsets = offsets[n:]; err != nil {
			return err
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("%w from the net", errGone)
	}
	return nil
}

// renew has the copies delivered again that have been held for long, before the broker closes their channel for that.
func (h *holdings) renew(ctx context.Context) time.Duration {
	before := time.Now().Add(-h.queue.renewAfter).UnixMilli()
	var batches [][]*holding
	bytes := chunkBytes
	h.mu.Lock()
	for _, held := range h.byID {
		if held.since > before || !slices.ContainsFunc(held.spots, func(at spot) bool { return !at.hasFallen() }) {
			continue
		}
		if bytes >= chunkBytes {
			batches, bytes = append(batches, nil), 0
		}
		batches[len(batches)-1] = append(batches[len(batches)-1], held)
		bytes += max(int(held.size), chunkBytes/renewAtOnce)
	}
	h.mu.Unlock()
	for _, batch := range batches {
		done, err := h.takeTurn(ctx)
		if err == nil {
			err = h.redeliver(ctx, batch)
			done()
		}
		if h.breakAt(wrap(err, "renewing the hold on queue %q", h.shelves.from)) != nil {
			break
		}
	}
	return h.queue.renewAfter / 10
}

// settle removes the copies that have been acked.
func (h *holdings) settle(ctx context.Context) error {
	done, err := h.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer done()
	if err := h.Err(); err != nil {
		return err
	}
	var spots []spot
	var offsets []int64
	h.mu.Lock()
	for _, held := range h.removing {
		spots = append(spots, held.takeOffShelves()...)
		for _, fallen := range held.spots {
			offsets = append(offsets, int64(fallen.at))
		}
		delete(h.byID, held.id)
	}
	h.removing = nil
	h.mu.Unlock()
	if err = h.shelves.release(spots, wire.BasicAck); err == nil && len(offsets) > 0 {
		err = h.queue.net.remove(h.life, offsets)
	}
	return h.breakAt(err)
}

// Flush implements [broker.Outlet].
func (h *holdings) Flush(ctx context.Context) {
	if h.queue.consuming.run(ctx, func() error { return h.settle(ctx) }) == nil {
		h.shelves.flush(ctx)
	}
}

// blockedDelivery implements [broker.Delivery] for a blocked copy, wherever that is held by now.
type blockedDelivery struct {
	content.Content
	holdings *holdings
	held     *holding
}

func (d *blockedDelivery) Alive() bool           { return d.holdings.Err() == nil }
func (d *blockedDelivery) Outlet() broker.Outlet { return d.holdings }

// Reject leaves the copy where it is. The broker's own handling would put it in the net, where it is still blocked.
func (d *blockedDelivery) Reject() {}

func (d *blockedDelivery) Ack() {
	h := d.holdings
	h.mu.Lock()
	defer h.mu.Unlock()
	if d.Alive() && !d.held.acked {
		d.held.acked, h.removing = true, append(h.removing, d.held)
		h.kept--
		h.acked.Wake()
	}
}
