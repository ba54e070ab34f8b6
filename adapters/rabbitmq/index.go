package rabbitmq

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
)

// index keeps the keys of the records that say what a store has: its delays, and what
// it has lost. A process that hears the store's news keeps them, so that a scrape of
// its metrics takes no lock.
type index struct {
	mu      sync.Mutex
	changes int
	keys    map[broker.Key]bool // nil if they must be read
	readAt  time.Time
}

func indexed(kind broker.Kind) bool {
	return kind == kindWait || kind == kindDelay || kind == kindStore || kind == broker.KindLost
}

// recordReader reads the records that an index is of.
type recordReader func(context.Context) (recordSet, error)

func (x *index) invalidate() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.changes++
	x.keys = nil
}

func (x *index) changed(c broker.Change) {
	if c.Kind == "" {
		x.invalidate()
	}
	if !indexed(c.Kind) {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.changes++; x.keys != nil {
		x.keys[c.Key] = !c.Deleted
	}
}

// items returns the items of one kind, in order. It reads the records each time, unless the process follows their news.
func (x *index) items(ctx context.Context, kind broker.Kind, following bool, read recordReader) (items []string, err error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	keys := x.keys
	if keys == nil || !following || time.Since(x.readAt) > absenceLife {
		changes := x.changes
		x.mu.Unlock()
		all, err := read(ctx)
		x.mu.Lock()
		if err != nil {
			return nil, err
		}
		keys = map[broker.Key]bool{}
		for key := range all {
			if indexed(key.Kind) {
				keys[key] = true
			}
		}
		if following && x.changes == changes {
			x.keys, x.readAt = keys, time.Now()
		}
	}
	for key, there := range keys {
		if there && key.Kind == kind {
			items = append(items, key.Item)
		}
	}
	slices.Sort(items)
	return items, nil
}

// writeIfNew writes a record that the index lacks. It does not read the records first, as that takes a lock and a message is
// waiting. Writing a record twice does no harm.
func (s *store) writeIfNew(ctx context.Context, e envelope.Entry) error {
	s.index.mu.Lock()
	known := s.index.keys[e.Key]
	s.index.mu.Unlock()
	if known {
		return nil
	}
	return s.write(ctx, e)
}
