package listener

import (
	"container/list"
	"sync"
	"time"

	"github.com/antidote-mq/antidote/adapters/jetstream/internal/wire"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/door"
)

// desk is what the taps of one queue share. All of this file runs under its mutex.
type desk struct {
	queue string

	mu       sync.Mutex
	taps     map[*tap]bool
	leases   map[uint64]*lease // by position
	position uint64            // of the latest message handed out
	sequence uint64            // the highest in the stream of those
	behind   uint64            // messages that the user's consumer last had waiting
	subject  []byte            // room to build an ack subject in
}

// lease is a message that the app has been sent, and has not settled.
type lease struct {
	tap      *tap
	offer    uint64
	delivery broker.Delivery // nil once it has lapsed
	place    *list.Element   // among the tap's open or lapsed leases
	size     int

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

func (t *tap) lend(o door.Offer, r wire.Receipt, size int, now time.Time) {
	l := &lease{
		tap: t, offer: o.ID, delivery: o.Delivery, size: size,
		position: r.Position, sequence: r.Sequence, stored: r.Stored, wait: t.config.AckWait, since: now,
	}
	if steps := t.config.BackOff; len(steps) > 0 {
		l.wait = steps[min(int(r.Deliveries), len(steps))-1]
	}
	l.place = t.open.PushBack(l)
	t.openBytes += size
	t.desk.leases[l.position] = l
	if due := now.Add(l.wait); t.lapseAt.IsZero() || due.Before(t.lapseAt) {
		t.lapseAt = due
		t.wake.Wake()
	}
}

// find returns the lease of a receipt, or nil.
func (d *desk) find(r wire.Receipt) *lease {
	if l := d.leases[r.Position]; l != nil && l.isOf(r) {
		return l
	}
	return nil
}

// findAgain returns the open lease of a message that has been handed out again since r, or nil.
func (d *desk) findAgain(r wire.Receipt) *lease {
	for t := range d.taps {
		for e := t.open.Front(); e != nil; e = e.Next() {
			if l := e.Value.(*lease); l.isOf(r) {
				return l
			}
		}
	}
	return nil
}

// settled ends a lease on the app's word, and restarts the wait of those after it.
func (t *tap) settled(l *lease, now time.Time) {
	next := l.place.Next()
	if l.lapsed() {
		for next = t.open.Front(); next != nil && next.Value.(*lease).position < l.position; {
			next = next.Next()
		}
	}
	if next != nil {
		next.Value.(*lease).turn = now
	}
	t.forget(l)
	if t.capped {
		t.wake.Wake()
	}
}

func (t *tap) forget(l *lease) {
	delete(t.desk.leases, l.position)
	if l.lapsed() {
		t.lapsed.Remove(l.place)
		return
	}
	if next := l.place.Next(); next != nil {
		after := next.Value.(*lease)
		after.turn = later(after.turn, l.turn)
	}
	t.open.Remove(l.place)
	t.openBytes -= l.size
}

// lapse returns the offers whose ack wait has passed.
func (t *tap) lapse(now time.Time, next *deadline) (offers []uint64) {
	if t.lapseAt.IsZero() || !next.passed(t.lapseAt, now) {
		return nil
	}
	var soonest deadline
	var turn time.Time
	for e := t.open.Front(); e != nil; {
		l := e.Value.(*lease)
		e, turn = e.Next(), later(turn, l.turn)
		if !soonest.passed(later(l.since, turn).Add(l.wait), now) {
			continue
		}
		offers = append(offers, l.offer)
		t.forget(l)
		l.delivery, l.place = nil, t.lapsed.PushBack(l)
		t.desk.leases[l.position] = l
	}
	for t.lapsed.Len() > maxHeld {
		t.forget(t.lapsed.Front().Value.(*lease))
	}
	t.lapseAt = soonest.at
	next.passed(t.lapseAt, now)
	return offers
}
