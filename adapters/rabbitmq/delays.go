package rabbitmq

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
)

// delaysMaxAge bounds the harm of a hint that was never sent.
const delaysMaxAge = 10 * time.Minute

// delays knows which retry queues there are. AMQP cannot list queues, so each
// is recorded before any message is in it. A process that watches the records
// keeps the list, so that a scrape of its metrics takes no lock.
type delays struct {
	records broker.Records

	mu      sync.Mutex
	watched bool
	changes int
	byQueue map[string][]time.Duration // nil if it must be read
	readAt  time.Time
}

// changed is told of each change to the records. A delay that is only written
// again is no news, or each new replica would have the whole fleet read the list.
func (d *delays) changed(key broker.Key, deleted bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	listening := key == broker.Key{}
	known := slices.ContainsFunc(d.byQueue[key.Queue], func(delay time.Duration) bool { return delayItem(delay) == key.Item })
	if listening || key.Kind == broker.KindDelay && (deleted || !known) {
		d.watched = d.watched || listening
		d.changes++
		d.byQueue = nil
	}
}

func (d *delays) of(ctx context.Context, queue string) ([]time.Duration, error) {
	d.mu.Lock()
	byQueue, changes, fresh := d.byQueue, d.changes, time.Since(d.readAt) < delaysMaxAge
	d.mu.Unlock()
	if byQueue != nil && fresh {
		return byQueue[queue], nil
	}
	list, err := d.records.List(ctx, broker.EveryQueue, broker.KindDelay)
	if err != nil {
		return nil, err
	}
	byQueue = map[string][]time.Duration{}
	for _, record := range list {
		if ms, err := strconv.ParseInt(record.Item, 10, 64); err == nil {
			byQueue[record.Queue] = append(byQueue[record.Queue], time.Duration(ms)*time.Millisecond)
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.watched && d.changes == changes {
		d.byQueue, d.readAt = byQueue, time.Now()
	}
	return byQueue[queue], nil
}

// add takes no lock, as a message waits for it. A record that is there already
// is only written again.
func (d *delays) add(ctx context.Context, queue string, delay time.Duration) error {
	d.mu.Lock()
	known := slices.Contains(d.byQueue[queue], delay)
	d.mu.Unlock()
	if known {
		return nil
	}
	return d.records.Put(ctx, broker.Record{Key: broker.Key{Kind: broker.KindDelay, Queue: queue, Item: delayItem(delay)}})
}

func delayItem(delay time.Duration) string { return strconv.FormatInt(delay.Milliseconds(), 10) }
