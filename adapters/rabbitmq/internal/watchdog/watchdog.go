// Package watchdog finds consumers that the broker has dropped without a word.
// RabbitMQ sends no cancel when it deletes a quorum queue by force, and a queue
// that is made again under that name would go unread for ever.
//
// AMQP cannot ask after one consumer, so the evidence is the queue's counts. It can
// mislead, as with a single active consumer elsewhere, so a restart must be harmless.
package watchdog

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/antidote-mq/antidote/internal/wait"
)

const (
	// lookEvery is how often a queue that has consumers here is counted.
	lookEvery = 4 * time.Second
	// secondLook is how long a consumer must stay suspect: a cancel may be on its way.
	secondLook = time.Second
	// backlogPause spaces the restarts of a consumer that is only seen to get nothing.
	backlogPause = time.Minute
)

// Counts are a queue's. One that is missing has neither.
type Counts struct{ Ready, Consumers int }

// Activity is what a consumer is doing.
type Activity struct {
	Reading  bool   // it believes that the broker has it as a consumer
	Holding  bool   // it has unsettled deliveries, so the broker may have reason to send none
	Progress uint64 // changes with every start and every delivery
}

// Consumer is one that a Watchdog watches. Its methods are called with no lock held.
type Consumer interface {
	Activity() Activity
	// Restart cancels it, and consumes again on the same channel.
	Restart()
}

// Watchdog counts each queue once, however many of its consumers it watches.
type Watchdog struct {
	life    context.Context
	count   func(ctx context.Context, queue string) (Counts, error)
	report  func(queue string)
	workers sync.WaitGroup

	mu     sync.Mutex
	queues map[string]map[*watched]bool // each has a goroutine, which removes it once it is empty
}

// watched gives a Consumer of any type an identity.
type watched struct{ Consumer }

// New returns a Watchdog that works until life ends. It reports a queue that has certainly lost its consumers.
func New(life context.Context, count func(context.Context, string) (Counts, error), report func(queue string)) *Watchdog {
	return &Watchdog{life: life, count: count, report: report, queues: map[string]map[*watched]bool{}}
}

// Watch adds a consumer, until stop is called.
func (v *Watchdog) Watch(queue string, c Consumer) (stop func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.life.Err() != nil {
		return func() {}
	}
	if v.queues[queue] == nil {
		v.queues[queue] = map[*watched]bool{}
		v.workers.Go(func() { v.keep(queue) })
	}
	w, consumers := &watched{Consumer: c}, v.queues[queue]
	consumers[w] = true
	return func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		delete(consumers, w)
	}
}

// Wait returns when all has stopped, once life has ended.
func (v *Watchdog) Wait() {
	v.mu.Lock()
	clear(v.queues)
	v.mu.Unlock()
	v.workers.Wait()
}

// memory is what earlier looks at one queue have left.
type memory struct {
	most      int // consumers, since a fall was last explained
	restarted time.Time
}

// halved reports the sign that all were dropped, and that another process has noticed first.
// A smaller fall is none, or each restart in a large fleet would cause more.
func (m *memory) halved(c Counts) bool { return c.Consumers <= m.most/2 }

func (v *Watchdog) keep(queue string) {
	var m memory
	for wait.Sleep(v.life, lookEvery); v.life.Err() == nil; wait.Sleep(v.life, lookEvery) {
		consumers := v.consumersOf(queue)
		if len(consumers) == 0 {
			return
		}
		before, _ := v.suspects(queue, consumers, &m)
		if len(before) == 0 {
			continue
		}
		wait.Sleep(v.life, secondLook)
		after, none := v.suspects(queue, slices.Collect(maps.Keys(before)), &m)
		maps.DeleteFunc(after, func(w *watched, a Activity) bool { return a != before[w] })
		if none && len(after) > 0 {
			v.report(queue)
		}
		m.most = 0
		for w := range after {
			m.restarted = time.Now()
			w.Restart()
		}
	}
}

func (v *Watchdog) consumersOf(queue string) []*watched {
	v.mu.Lock()
	defer v.mu.Unlock()
	consumers := slices.Collect(maps.Keys(v.queues[queue]))
	if len(consumers) == 0 {
		delete(v.queues, queue)
	}
	return consumers
}

// suspects returns those that the queue's counts speak against, and whether it has no consumer at all.
func (v *Watchdog) suspects(queue string, consumers []*watched, m *memory) (found map[*watched]Activity, none bool) {
	found = map[*watched]Activity{}
	for _, w := range consumers {
		if a := w.Activity(); a.Reading {
			found[w] = a
		}
	}
	if len(found) == 0 {
		return nil, false
	}
	counts, err := v.count(v.life, queue)
	if err != nil {
		return nil, false
	}
	m.most = max(m.most, counts.Consumers)
	if counts.Consumers > 0 {
		backlog := counts.Ready > 0 && time.Since(m.restarted) >= backlogPause
		// One that holds messages may be a single active consumer, whose successor must not start beside it.
		maps.DeleteFunc(found, func(_ *watched, a Activity) bool { return a.Holding || !backlog && !m.halved(counts) })
	}
	return found, counts.Consumers == 0
}
