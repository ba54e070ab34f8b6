package operator

import (
	"context"
	"slices"
	"sort"
	"sync"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

// Journal is the audit log in memory, kept current by [Operator.Keep]. It is safe
// for concurrent use.
type Journal struct {
	tried     chan struct{} // closed after the first reading, or its failure
	triedOnce func()

	mu      sync.Mutex
	byType  map[string][]Event // in order of time. Each has a cap of its own, as the logs do
	failure error
}

// maxTypes bounds a journal, as anyone who can publish can make up a type.
const maxTypes = 64

// NewJournal returns an empty journal.
func NewJournal() *Journal {
	j := &Journal{tried: make(chan struct{}), byType: map[string][]Event{}}
	j.triedOnce = sync.OnceFunc(func() { close(j.tried) })
	return j
}

// Keep reads the audit log into j and follows it until ctx ends, whatever happens
// to the broker. It also passes each event to heard, which must return quickly.
func (o Operator) Keep(ctx context.Context, j *Journal, heard func(Event)) {
	follow := newFollower(EventFilter{}, func(e Event) error { j.add(e); heard(e); return nil })
	caughtUp := func() { j.note(nil) }
	wait.Retry(ctx, func() error { return o.overhear(ctx, follow, caughtUp) }, j.note)
}

func (j *Journal) note(failure error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.failure = failure
	j.triedOnce()
}

func (j *Journal) add(e Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	events, known := j.byType[e.Type]
	if !known && len(j.byType) == maxTypes {
		return
	}
	events = slices.Insert(events, sort.Search(len(events), func(i int) bool { return events[i].Time.After(e.Time) }), e)
	j.byType[e.Type] = events[max(len(events)-broker.AuditLogSize, 0):]
}

// Events is [Operator.Events] with no load on the broker. It fails while the
// journal may be missing some.
func (j *Journal) Events(ctx context.Context, f EventFilter) ([]Event, error) {
	select {
	case <-j.tried:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.failure != nil {
		return nil, j.failure
	}
	picked := []Event{}
	for _, events := range j.byType {
		for _, e := range events {
			if f.picks(e) {
				picked = append(picked, e)
			}
		}
	}
	slices.SortStableFunc(picked, func(a, b Event) int { return a.Time.Compare(b.Time) })
	return f.tail(picked), nil
}
