package listener

import (
	"sync"
	"time"

	"github.com/antidote-mq/antidote/adapters/jetstream/internal/wire"
	"github.com/antidote-mq/antidote/internal/door/lease"
)

// queueState is what the dispatchers of one queue share. They share their leases
// because an app may ack a message on another connection than the one it came by.
type queueState struct {
	name   string
	leases *lease.Table[leaseKey] // locks mu

	mu          sync.Mutex
	dispatchers map[*dispatcher]bool
	position    uint64 // the consumer sequence of the latest message sent to an app
	sequence    uint64 // the highest stream sequence sent to an app
	pending     uint64 // how many messages the user's consumer last had waiting
	subject     []byte // room to build an ack subject in
}

// leaseKey is what an ack subject says of its lease. The sequence and the time name
// the message, so an ack from before a restart cannot settle another at its position.
type leaseKey struct {
	position, sequence uint64
	stored             int64
}

func keyOf(r wire.Receipt) leaseKey { return leaseKey{r.Position, r.Sequence, r.Stored} }

// findQueue returns nil for a queue that no app has pulled from.
func (l *Listener) findQueue(name string) *queueState {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.queues[name]
}

func (l *Listener) openQueue(name string) *queueState {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.queues[name] == nil {
		q := &queueState{name: name, dispatchers: map[*dispatcher]bool{}}
		q.leases = lease.NewTable[leaseKey](&q.mu)
		q.leases.SameMessage = func(a, b leaseKey) bool { return a.sequence == b.sequence && a.stored == b.stored }
		l.queues[name] = q
	}
	return l.queues[name]
}

// Deleted ends the pulls of a consumer that the server no longer has. Pulls that
// arrived after since, when the server was asked, may be for a new consumer and stay.
func (l *Listener) Deleted(queue string, since time.Time) {
	q := l.findQueue(queue)
	if q == nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for d := range q.dispatchers {
		d.session.invalidate(queue)
		d.endPulls(func(p *pull) bool {
			if p.arrived.Before(since) {
				d.session.sendStatus(p, statusDeleted)
			}
			return p.arrived.Before(since)
		})
	}
}
