package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

// This file counts and stores blocked copies. Their owner keeps them in its [holdings].

// blockedKey is the routing key of a question for the number of blocked copies.
const blockedKey = "count.blocked"

// count returns how many copies there are, and false until they are listed.
func (h *holdings) count() (n int, known bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return max(h.kept, h.counted), h.listed
}

// answerCounts tells other processes how many copies there are, as the broker does not count those that are held.
func (h *holdings) answerCounts() {
	q := h.queue
	count := func() []byte {
		n, _ := h.count()
		return strconv.AppendInt(nil, int64(n), 10)
	}
	q.workers.Go(func() {
		wait.Retry(h.open, func() error {
			return q.subscribe(h.open, q.exchange(), blockedKey, func(string) error { return nil }, func(d amqp.Delivery) error { q.reply(d, count); return nil })
		}, func(error) {})
	})
}

// ownerWait is how long an owner has to say how many copies it holds.
const ownerWait = 3 * time.Second

func (q *queue) Blocked(ctx context.Context) (int, error) {
	if t := q.tenure.Load(); t != nil && t.Err() == nil {
		if n, known := t.count(); known {
			return n, nil
		}
	}
	for deadline := time.Now().Add(ownerWait); ; wait.Sleep(ctx, lockPoll) {
		found, err := q.depth(ctx, roleBlocked)
		switch {
		case err != nil:
			return 0, err
		// Consumers that outlast every owner are those of a node that is down, and hold nothing.
		case found.Consumers == 0, time.Now().After(deadline) && q.unowned(ctx) == nil:
			return q.withFallen(ctx, roleBlocked, found.Messages)
		case time.Now().After(deadline):
			return 0, fmt.Errorf("queue %q: the replica that holds its messages does not say how many they are", q.name(roleBlocked))
		}
		if n, answered := q.askCount(ctx, blockedKey, ownerWait); answered {
			return n, nil
		}
	}
}

var errNoTenure = errors.New("only the queue's owner can block a message, once it has listed the blocked ones")

func isBlocked(c broker.Copy) bool { return c.Place == broker.PlaceBlocked }

// storeWithBlocked is Store for copies of which some are blocked. It leaves out those that the broker has already.
func (q *queue) storeWithBlocked(ctx context.Context, copies []broker.Copy) []error {
	errs, t := make([]error, len(copies)), q.tenure.Load()
	var sending []broker.Copy
	var positions []int            // in copies, of each that is sent
	first := map[string]int{}      // the position of each blocked id
	expected := map[int]*holding{} // by position
	for i, c := range copies {
		if isBlocked(c) {
			if _, repeated := first[c.ID]; repeated {
				continue
			}
			if first[c.ID], errs[i] = i, errNoTenure; t != nil {
				expected[i], errs[i] = t.expect(ctx, c.ID)
			}
			if expected[i] == nil {
				continue
			}
		}
		sending, positions = append(sending, c), append(positions, i)
	}
	for n, err := range q.storeAll(ctx, sending) {
		if errs[positions[n]] = err; err == nil && expected[positions[n]] != nil {
			t.confirm(expected[positions[n]])
		}
	}
	for i, c := range copies {
		if isBlocked(c) {
			errs[i] = errs[first[c.ID]]
		}
	}
	return errs
}

// expect returns the holding of a copy that is about to be stored, or nil if the broker has it.
func (h *holdings) expect(ctx context.Context, id string) (*holding, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if held := h.byID[id]; held != nil && held.acked {
		h.mu.Unlock()
		err := h.settle(ctx)
		if h.mu.Lock(); err != nil {
			return nil, err
		}
	}
	switch held := h.byID[id]; {
	case h.Err() != nil:
		return nil, h.Err()
	case !h.listed:
		return nil, errNoTenure
	case held == nil:
		h.byID[id] = &holding{id: id, away: 1}
	case held.kept:
		return nil, nil
	}
	return h.byID[id], nil
}

func (h *holdings) confirm(held *holding) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.noteKept(held); h.received == 0 {
		h.shelves.full.Wake() // The queue may be new.
	}
}
