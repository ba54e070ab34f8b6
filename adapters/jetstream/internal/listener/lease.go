package listener

import (
	"container/list"
	"sync"
	"time"

	"github.com/antidote-mq/antidote/adapters/jetstream/internal/wire"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/door"
)

// queueState is what the dispatchers of one queue share. All of this file runs under its mutex.
type queueState struct {
	name string

	mu          sync.Mutex
	dispatchers map[*dispatcher]bool
	leases      map[uint64]*lease // by position
	position    uint64            // of the latest message handed out
	sequence    uint64            // the highest in the stream of those
	pending     uint64            // messages that the user's consumer last had waiting
	subject     []byte            // room to build an ack subject in
}

// lease is a message that the app has been sent, and has not settled.
type lease struct {
	dispatcher *dispatcher
	offer      uint64
	delivery   broker.Delivery // nil once it has lapsed
	place      *list.Element   // among the dispatcher's open or lapsed leases
	size       int

	position, sequence uint64
	stored             int64

	wait  time.Duration
	since time.Time // when it was sent, or last said to be in progress
	// turn is when the app last settled the lease just before it. The wait of
	// this one and of all later ones starts no sooner: they may sit in a buffer.
	turn time.Time
}

func (l *lease) lapsed() bool { return l.delivery == nil }

func (l *lease) isOf(r wire.Receipt) bool { return l.sequence == r.Sequence && l.stored == r.Stored }

func (d *dispatcher) lend(o door.Offer, r wire.Receipt, size int, now time.Time) {
	l := &lease{
		dispatcher: d, offer: o.ID, delivery: o.Delivery, size: size,
		position: r.Position, sequence: r.Sequence, stored: r.Stored, wait: d.config.AckWait, since: now,
	}
	if steps := d.config.BackOff; len(steps) > 0 {
		l.wait = steps[min(int(r.Deliveries), len(steps))-1]
	}
	l.place = d.open.PushBack(l)
	d.openBytes += size
	d.queue.leases[l.position] = l
	if due := now.Add(l.wait); d.lapseAt.IsZero() || due.Before(d.lapseAt) {
		d.lapseAt = due
		d.wake.Wake()
	}
}

// find returns the lease of a receipt, or nil.
func (q *queueState) find(r wire.Receipt) *lease {
	if l := q.leases[r.Position]; l != nil && l.isOf(r) {
		return l
	}
	return nil
}

// findAgain returns the open lease of a message that has been handed out again since r, or nil.
func (q *queueState) findAgain(r wire.Receipt) *lease {
	for d := range q.dispatchers {
		for e := d.open.Front(); e != nil; e = e.Next() {
			if l := e.Value.(*lease); l.isOf(r) {
				return l
			}
		}
	}
	return nil
}

// settled ends a lease on the app's word, and restarts the wait of those after it.
func (d *dispatcher) settled(l *lease, now time.Time) {
	next := l.place.Next()
	if l.lapsed() {
		for next = d.open.Front(); next != nil && next.Value.(*lease).position < l.position; {
			next = next.Next()
		}
	}
	if next != nil {
		next.Value.(*lease).turn = now
	}
	d.forget(l)
	if d.capped {
		d.wake.Wake()
	}
}

func (d *dispatcher) forget(l *lease) {
	delete(d.queue.leases, l.position)
	if l.lapsed() {
		d.lapsed.Remove(l.place)
		return
	}
	if next := l.place.Next(); next != nil {
		after := next.Value.(*lease)
		after.turn = later(after.turn, l.turn)
	}
	d.open.Remove(l.place)
	d.openBytes -= l.size
}

// lapse returns the offers whose ack wait has passed.
func (d *dispatcher) lapse(now time.Time, next *deadline) (offers []uint64) {
	if d.lapseAt.IsZero() || !next.passed(d.lapseAt, now) {
		return nil
	}
	var soonest deadline
	var turn time.Time
	for e := d.open.Front(); e != nil; {
		l := e.Value.(*lease)
		e, turn = e.Next(), later(turn, l.turn)
		if !soonest.passed(later(l.since, turn).Add(l.wait), now) {
			continue
		}
		offers = append(offers, l.offer)
		d.forget(l)
		l.delivery, l.place = nil, d.lapsed.PushBack(l)
		d.queue.leases[l.position] = l
	}
	for d.lapsed.Len() > maxHeld {
		d.forget(d.lapsed.Front().Value.(*lease))
	}
	d.lapseAt = soonest.at
	next.passed(d.lapseAt, now)
	return offers
}
