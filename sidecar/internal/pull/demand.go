package pull

import (
	"sync"
	"time"
)

const (
	// reviewPeriod is how often a prefetch may shrink. After a whole period with no
	// receive it falls to zero, which gives other replicas what was not leased.
	reviewPeriod = 2 * time.Second
	// A receive that comes this soon after one that got messages is from a worker
	// that would wait for the broker, so readAhead times its need is fetched.
	quickReturn = 50 * time.Millisecond
	readAhead   = 4
	// maxPrefetch also bounds a queue's open leases, roughly.
	maxPrefetch = 16384
)

// demand keeps a queue's prefetch in step with what its workers ask for. It
// seldom changes the prefetch, since on RabbitMQ each change starts a new consumer.
type demand struct {
	setPrefetch func(int) // called with mu held, which keeps the calls in order

	mu       sync.Mutex
	asked    int // how many messages the receives in progress ask for
	leased   int
	servedAt time.Time
	peak     int // the greatest need since the last review
	prefetch int
	reviews  *time.Timer // runs while there is a prefetch
	closed   bool
}

// ask notes the start of a receive for n messages.
func (d *demand) ask(n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.asked += n
	need := d.asked + d.leased
	if time.Since(d.servedAt) < quickReturn {
		need *= readAhead
	}
	d.peak = max(d.peak, need)
	if d.closed || need <= d.prefetch {
		return
	}
	if d.prefetch == 0 {
		d.reviews = time.AfterFunc(reviewPeriod, d.review)
	}
	d.set(max(need, 2*d.prefetch))
}

// answered notes the end of a receive for n messages.
func (d *demand) answered(n, leased int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.asked -= n
	d.leased += leased
	if leased > 0 {
		d.servedAt = time.Now()
	}
}

// settled notes the end of a lease.
func (d *demand) settled() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.leased--
}

// review lowers a prefetch that was more than twice what the last period needed.
func (d *demand) review() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return
	}
	if 2*d.peak < d.prefetch {
		d.set(d.peak)
	}
	if d.peak = 0; d.asked > 0 {
		d.peak = d.asked + d.leased
	}
	if d.prefetch > 0 {
		d.reviews.Reset(reviewPeriod)
	}
}

func (d *demand) set(prefetch int) {
	d.prefetch = min(prefetch, maxPrefetch)
	d.setPrefetch(d.prefetch)
}

func (d *demand) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	if d.reviews != nil {
		d.reviews.Stop()
	}
}
