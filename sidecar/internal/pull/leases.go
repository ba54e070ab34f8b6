package pull

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
)

// leases holds the open leases of all queues. Whoever takes a lease out of it
// settles the offer, so that happens once.
type leases struct {
	mu     sync.Mutex
	open   map[string]*lease
	closed bool
}

type lease struct {
	queue  *queue
	offer  uint64
	length time.Duration // as the receive asked
	clock  *time.Timer   // nil until it runs
}

// grant opens a lease for each offer, and returns their ids.
func (all *leases) grant(q *queue, offers []door.Offer, length time.Duration) []string {
	ids := make([]string, len(offers))
	all.mu.Lock()
	defer all.mu.Unlock()
	for i, offer := range offers {
		ids[i] = rand.Text()
		if !all.closed {
			all.open[ids[i]] = &lease{queue: q, offer: offer.ID, length: length}
		}
	}
	return ids
}

// start runs the leases that a quick app has not settled or extended already.
func (all *leases) start(ids []string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, id := range ids {
		if l := all.open[id]; l != nil && l.clock == nil {
			all.run(id, l, l.length)
		}
	}
}

// extend makes a lease end after length from now; zero means its first length.
func (all *leases) extend(id string, length time.Duration) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	l := all.open[id]
	if l == nil || !l.stop() {
		return false
	}
	all.run(id, l, cmp.Or(length, l.length))
	l.queue.attachment.Heard(l.offer)
	return true
}

func (all *leases) run(id string, l *lease, length time.Duration) {
	l.clock = time.AfterFunc(length, func() {
		all.settle(id, door.Verdict{Outcome: policy.Loss, Lapsed: true, Cause: fmt.Sprintf("a lease of %s passed", length)})
	})
}

// stop reports false if the lease's time was up first.
func (l *lease) stop() bool { return l.clock == nil || l.clock.Stop() }

// settle ends a lease, and reports false if it had ended.
func (all *leases) settle(id string, v door.Verdict) bool {
	all.mu.Lock()
	l := all.open[id]
	delete(all.open, id)
	all.mu.Unlock()
	if l == nil {
		return false
	}
	l.stop()
	return l.queue.settle(l.offer, v)
}

// close forgets all leases. Their offers end with the attachments.
func (all *leases) close() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, l := range all.open {
		l.stop()
	}
	clear(all.open)
	all.closed = true
}
