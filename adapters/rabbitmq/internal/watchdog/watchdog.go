// Package watchdog finds consumers that the broker has dropped without telling them.
// RabbitMQ sends no cancel when it deletes a quorum queue by force, and a queue
// that is made again under that name would go unread for ever. After a partition,
// a quorum queue can also go on counting a consumer that it no longer serves.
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
	// countEvery is how often a queue that has consumers here is counted.
	countEvery = 4 * time.Second
	// restFor is how long an idle queue goes uncounted, if its consumers would be told of its end.
	restFor = time.Minute
	// untoldRestFor is the same for any other queue, once it has been idle for restFor.
	untoldRestFor = 19 * time.Second
	// recountAfter is how long a consumer must go on looking dropped, as a cancel may be on its way.
	recountAfter = time.Second
	// backlogPause spaces the restarts of a consumer that is only seen to get nothing.
	backlogPause = time.Minute
	// slowAnswer is how long a queue takes to answer before it is thought to have been out of reach.
	slowAnswer = 3 * time.Second
)

// Counts are a queue's ready messages and consumers. Both are zero if the queue is missing.
type Counts struct {
	Ready, Consumers int
	Told             bool // if the queue ends, its consumers are cancelled, or [Watchdog.Doubt] is called
}

// Activity is what a consumer is doing.
type Activity struct {
	Reading  bool   // it believes that the broker has it as a consumer
	Holding  bool   // it has unsettled deliveries, so the broker may have reason to send none
	Progress uint64 // changes with every start and every delivery
}

// Consumer is a consumer that a Watchdog watches. It must be comparable, as a pointer
// is. Its methods are called with no lock held.
type Consumer interface {
	Activity() Activity
	// Restart cancels it, and consumes again on the same channel.
	Restart()
}

// Watchdog counts each queue once, however many of its consumers it watches.
type Watchdog struct {
	ctx     context.Context
	count   func(ctx context.Context, queue string) (Counts, error)
	report  func(queue string)
	workers sync.WaitGroup

	mu     sync.Mutex
	queues map[string]map[Consumer]bool // each has a goroutine, which removes it once it is empty
	doubts map[string]doubt
}

// doubt is what a Watchdog has been told of a queue since its last turn.
type doubt struct{ recount, cutOff bool }

// New returns a Watchdog that works until ctx ends. It reports a queue that has certainly lost its consumers.
func New(ctx context.Context, count func(context.Context, string) (Counts, error), report func(queue string)) *Watchdog {
	return &Watchdog{ctx: ctx, count: count, report: report, queues: map[string]map[Consumer]bool{}, doubts: map[string]doubt{}}
}

// Watch adds a consumer, until stop is called.
func (d *Watchdog) Watch(queue string, c Consumer) (stop func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx.Err() != nil {
		return func() {}
	}
	if d.queues[queue] == nil {
		d.queues[queue] = map[Consumer]bool{}
		d.workers.Go(func() { d.watchQueue(queue) })
	}
	consumers := d.queues[queue]
	consumers[c] = true
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(consumers, c)
	}
}

// Doubt has a queue counted at its next turn, even if it is idle.
func (d *Watchdog) Doubt(queue string) { d.doubt(queue, false) }

// Answered says how long a queue took to answer a request that needs its majority. Counts do
// not show every partition, as a leader that is cut off goes on answering them.
func (d *Watchdog) Answered(queue string, after time.Duration) {
	if after >= slowAnswer {
		d.doubt(queue, true)
	}
}

func (d *Watchdog) doubt(queue string, cutOff bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.queues[queue] != nil {
		d.doubts[queue] = doubt{recount: true, cutOff: cutOff || d.doubts[queue].cutOff}
	}
}

// Wait returns when its goroutines have stopped. Call it after the context has ended.
func (d *Watchdog) Wait() {
	d.mu.Lock()
	clear(d.queues)
	d.mu.Unlock()
	d.workers.Wait()
}

// history is what earlier counts of one queue have shown.
type history struct {
	most      int // the highest count of consumers since the last recount
	restarted time.Time
	cutOff    bool // the queue has been out of reach since the last restart
	// The queue rests until restUntil, while its consumers stay as they have been since idleSince.
	restUntil, idleSince time.Time
	idle                 map[Consumer]Activity
}

// rest spares an empty queue its next counts.
func (h *history) rest(consumers map[Consumer]Activity, told bool) {
	now := time.Now()
	if !maps.Equal(consumers, h.idle) {
		h.idle, h.idleSince = maps.Clone(consumers), now
	}
	if told {
		h.restUntil = now.Add(restFor)
	} else if now.Sub(h.idleSince) >= restFor {
		h.restUntil = now.Add(untoldRestFor)
	}
}

// halved reports whether half of the consumers have gone, which suggests that all were dropped and
// another process has restarted its own. A smaller fall is ignored, or each restart in a large fleet would cause more.
func (h *history) halved(now Counts) bool { return now.Consumers <= h.most/2 }

func (d *Watchdog) watchQueue(queue string) {
	var h history
	for wait.Sleep(d.ctx, countEvery); d.ctx.Err() == nil; wait.Sleep(d.ctx, countEvery) {
		consumers, told := d.consumersOf(queue)
		if len(consumers) == 0 {
			return
		}
		if told.recount {
			h.restUntil, h.cutOff = time.Time{}, h.cutOff || told.cutOff
		}
		before, _ := d.looksDropped(queue, consumers, &h)
		if len(before) == 0 {
			continue
		}
		wait.Sleep(d.ctx, recountAfter)
		after, none := d.looksDropped(queue, slices.Collect(maps.Keys(before)), &h)
		maps.DeleteFunc(after, func(c Consumer, a Activity) bool { return a != before[c] })
		if none && len(after) > 0 {
			d.report(queue)
		}
		h.most = 0
		for c := range after {
			h.restarted, h.cutOff = time.Now(), false
			c.Restart()
		}
	}
}

func (d *Watchdog) consumersOf(queue string) (consumers []Consumer, told doubt) {
	d.mu.Lock()
	defer d.mu.Unlock()
	consumers, told = slices.Collect(maps.Keys(d.queues[queue])), d.doubts[queue]
	if delete(d.doubts, queue); len(consumers) == 0 {
		delete(d.queues, queue)
	}
	return consumers, told
}

// looksDropped returns the consumers that the queue's counts suggest are gone, and whether it has none at all.
func (d *Watchdog) looksDropped(queue string, consumers []Consumer, h *history) (found map[Consumer]Activity, none bool) {
	found = map[Consumer]Activity{}
	for _, c := range consumers {
		if a := c.Activity(); a.Reading {
			found[c] = a
		}
	}
	if len(found) == 0 || time.Now().Before(h.restUntil) && maps.Equal(found, h.idle) {
		return nil, false
	}
	wasCutOff, asked := h.cutOff, time.Now()
	counts, err := d.count(d.ctx, queue)
	h.cutOff = wasCutOff || err != nil || time.Since(asked) >= slowAnswer
	if h.restUntil = (time.Time{}); err != nil {
		return nil, false
	}
	if h.most = max(h.most, counts.Consumers); counts.Ready == 0 && !h.halved(counts) && !h.cutOff {
		h.rest(found, counts.Told)
	}
	if counts.Consumers > 0 {
		backlog := counts.Ready > 0 && time.Since(h.restarted) >= backlogPause
		// A consumer that holds messages may be a single active consumer, whose successor must not start beside it.
		maps.DeleteFunc(found, func(_ Consumer, a Activity) bool { return a.Holding || !backlog && !h.halved(counts) && !wasCutOff })
	}
	return found, counts.Consumers == 0
}
