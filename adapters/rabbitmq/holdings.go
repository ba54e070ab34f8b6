package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/content"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

var errStray = errors.New("it has a message that this owner has neither listed nor stored")

// holdings are a tenure's blocked copies. A queue cannot be read at a given message, so the owner holds them all
// unacked, and remembers only where. To get one's body, it gives that one back and is handed it again.
//
// A copy that is there twice is held twice, and only an Ack removes any. What looks like a second
// copy may be the only one, which the broker has taken back unannounced.
type holdings struct {
	term
	queue   *queue
	shelves *shelves
	// handoverEnds is when the last owner's consumers are no longer waited for.
	handoverEnds time.Time
	// turn holds a token while copies are given back or removed, so none is removed while it is away.
	turn           chan struct{}
	arrived, acked wait.Signal

	reading sync.Mutex // guards fallen
	fallen  fallenScan

	open     context.Context // ends when all is given back
	close    context.CancelFunc
	answerer sync.Once

	mu       sync.Mutex
	byID     map[string]*holding
	kept     int                  // how many copies the broker is known to have
	visit    func(broker.Waiting) // is set while they are listed
	counted  int                  // how many the listing expects
	received int                  // how many deliveries there have been
	listed   bool
	wanted   map[*holding]content.Raw // by a Fetch
	removing []*holding
}

// holding is one blocked copy.
type holding struct {
	id    string
	spots []spot
	since int64 // when it was last delivered, in Unix milliseconds
	size  int32
	away  int16 // how many deliveries of it are to come
	kept  bool  // the broker has confirmed or delivered it
	acked bool
}

func newHoldings(q *queue, t term) *holdings {
	h := &holdings{
		term: t, queue: q, handoverEnds: q.handoverEnd(), byID: map[string]*holding{}, fallen: fallenScan{net: q.net, role: roleBlocked},
		turn: make(chan struct{}, 1), arrived: wait.NewSignal(), acked: wait.NewSignal(),
	}
	h.open, h.close = context.WithCancel(q.ctx)
	h.shelves = &shelves{
		term: t, queue: q, from: q.name(roleBlocked), full: wait.NewSignal(),
		receive: func(at spot, d amqp.Delivery) { h.receive(at, rawOf(d)) },
	}
	return h
}

// breakAt breaks the tenure if there is an error, which it returns.
func (h *holdings) breakAt(err error) error {
	if err != nil {
		h.breakBy(err)
	}
	return err
}

func (h *holdings) List(ctx context.Context, visit func(broker.Waiting)) error {
	ctx, cancel := h.within(ctx)
	defer cancel()
	h.mu.Lock()
	h.visit = visit
	h.mu.Unlock()
	err := h.breakAt(wrap(h.takeAll(ctx), "listing queue %q", h.shelves.from))
	h.mu.Lock()
	h.visit, h.counted, h.listed = nil, 0, true
	h.mu.Unlock()
	if err != nil {
		return err
	}
	q := h.queue
	q.every(h.life, h.acked, func(ctx context.Context) time.Duration {
		_ = h.settle(ctx) // It breaks the tenure.
		return time.Hour
	})
	q.every(h.life, nil, h.renew)
	q.every(h.life, nil, func(ctx context.Context) time.Duration {
		if len(h.shelves.all()) > 0 && q.net.refreshIfChanged(ctx) == nil && q.net.fallCount() > 0 {
			_ = h.takeFallen(ctx, false) // A Fetch that needs one of them says why.
		}
		return maintainEvery
	})
	return h.Err()
}

// takeAll returns when every copy is held, or known to be in the net.
func (h *holdings) takeAll(ctx context.Context) error {
	q := h.queue
	var found amqp.Queue
	// What is remembered may be older than the last owner's first copy.
	made, err := q.hasExchange(ctx, q.madeFlag(roleBlocked))
	if made {
		if !q.knows(q.madeFlag(roleBlocked)) || !q.knows(q.madeFlag(roleNet)) {
			q.invalidateAbsences()
		}
		if err = q.recreateIfLost(ctx, roleBlocked); err == nil {
			count := func(ctx context.Context) (amqp.Queue, error) { return q.count(ctx, h.shelves.from) }
			found, err = countOnceFew(ctx, count, 0, handoverLeft(h.handoverEnds))
		}
	}
	if err != nil {
		return err
	}
	fallen, _ := q.net.held(roleBlocked)
	h.mu.Lock()
	h.counted = found.Messages + fallen
	h.mu.Unlock()
	q.every(h.life, h.shelves.full, h.makeRoom)
	if !made {
		return nil
	}
	if err := h.awaitDeliveries(ctx, found.Messages); err != nil {
		return err
	}
	// Under a delivery limit, copies fall just as the last owner gives them back.
	return h.takeFallen(ctx, true)
}

// awaitDeliveries waits for n of them, or for fewer if some have expired since they were counted.
func (h *holdings) awaitDeliveries(ctx context.Context, n int) error {
	for emptyLooks := 0; emptyLooks < 2; {
		h.mu.Lock()
		received := h.received
		h.mu.Unlock()
		if received >= n {
			break
		}
		select {
		case <-h.arrived:
			emptyLooks = 0
		case <-time.After(scanPatience):
			found, err := h.queue.count(ctx, h.shelves.from)
			if err != nil {
				return err
			}
			// Those on their way are not counted either, so the queue must be empty at two looks in a row.
			if h.shelves.flush(ctx); found.Messages == 0 {
				emptyLooks++
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// makeRoom sees that the shelves take the next copy, from when there is a queue of them.
func (h *holdings) makeRoom(ctx context.Context) time.Duration {
	if made, _ := h.queue.has(ctx, roleBlocked); made {
		h.answerer.Do(h.answerCounts)
		_ = h.breakAt(wrap(h.shelves.grow(), "reading queue %q", h.shelves.from))
	}
	return maintainEvery
}

// takeFallen notes the copies that have fallen into the net since the last time, and may wait for those on their way.
func (h *holdings) takeFallen(ctx context.Context, awaitLate bool) error {
	h.reading.Lock()
	defer h.reading.Unlock()
	err := h.fallen.begin(ctx)
	if err == nil && awaitLate {
		err = h.fallen.findLate(ctx, true)
	}
	if err != nil {
		return err
	}
	return h.fallen.inChunks(ctx, func(chunk []stored) error {
		for _, m := range chunk {
			h.receive(spot{at: uint64(m.offset)}, m.Raw)
		}
		return nil
	})
}

// receive notes where a copy is.
func (h *holdings) receive(at spot, raw content.Raw) {
	w, _ := content.Waiting(h.queue.owner, raw)
	w.Place, w.Original = broker.PlaceBlocked, broker.Original{}
	defer h.arrived.Wake()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.received++
	held := h.byID[w.ID]
	if held == nil {
		if h.visit == nil {
			h.breakBy(fmt.Errorf("queue %q: %w", h.shelves.from, errStray))
			return
		}
		if h.visit(w); w.Err != nil {
			h.kept++
			return
		}
		held = &holding{id: w.ID}
		h.byID[w.ID] = held
	}
	h.noteKept(held)
	held.spots, held.away = append(held.spots, at), max(held.away-1, 0)
	held.since, held.size = time.Now().UnixMilli(), int32(len(raw.Properties)+len(raw.Body))
	if _, wanted := h.wanted[held]; wanted {
		h.wanted[held] = raw
	}
}

func (h *holdings) noteKept(held *holding) {
	if !held.kept {
		held.kept = true
		h.kept++
	}
}

// giveBack leaves all copies to the broker.
func (h *holdings) giveBack() {
	h.shelves.close()
	h.close()
}

// takeOffShelves returns a copy's spots there, and leaves those in the net.
func (held *holding) takeOffShelves() (taken []spot) {
	held.spots = slices.DeleteFunc(held.spots, func(at spot) bool {
		if !at.hasFallen() {
			taken = append(taken, at)
		}
		return !at.hasFallen()
	})
	return taken
}
