package rabbitmq

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/content"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/clock"
)

// noteVersion is that of a netNote.
const noteVersion = 1

// safetyNet is a stream that catches what a policy takes out of a store's queues.
// A message that has fallen into it still belongs to its place: it is counted, listed
// and offered from there. Nothing leaves a stream, so a note says what is removed.
type safetyNet struct {
	store *store

	reading sync.Mutex // is held while the stream is read, and guards the three below
	last    entryID    // of the latest entry that has been read
	readAt  time.Time  // zero until it has been read to its end
	size    int        // the broker's count of entries at that time

	mu     sync.Mutex
	fallen map[role]map[int64]time.Time // when each is due, by offset
	falls  map[role]int                 // how many have ever fallen
}

// netNote is an entry that is no message. It is a stored format.
type netNote struct {
	Version int     `json:"version"`
	ID      string  `json:"id"`
	Removed []int64 `json:"removed,omitzero"` // offsets
}

// entryID tells an entry from that of another stream of the same name.
type entryID struct {
	offset int64
	sum    uint32
}

func idOf(m stored) entryID { return entryID{m.offset, crc32.ChecksumIEEE(m.Body)} }

func note(removed []int64) outgoing {
	body, _ := json.Marshal(netNote{Version: noteVersion, ID: rand.Text(), Removed: removed}) // it holds only numbers and text
	return packed(roleNet, amqp.Publishing{Body: body})
}

// open binds the stream, and gives a new one an entry, as a reader of an empty one would meet
// only silence. The broker's count does not tell which it is: it counts one in an empty stream.
func (n *safetyNet) open(ctx context.Context, isNew bool) error {
	s := n.store
	for _, key := range slices.Concat([]string{string(roleNet)}, mapped(s.nettedRoles(), role.fallKey)) {
		if err := s.bind(ctx, roleNet, key); err != nil {
			return err
		}
	}
	if !isNew {
		return nil
	}
	return wrap(s.publishBatch(ctx, s.exchange().name, note(nil))[0], "writing to stream %q", s.name(roleNet))
}

// remove writes a note that the messages at these offsets are removed, and returns when the broker has confirmed it.
func (n *safetyNet) remove(ctx context.Context, offsets []int64) error {
	if err := n.store.enqueue(ctx, note(offsets))[0]; err != nil {
		return err
	}
	n.drop(offsets)
	return nil
}

func (n *safetyNet) drop(offsets []int64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, fallen := range n.fallen {
		for _, offset := range offsets {
			delete(fallen, offset)
		}
	}
}

// offsets returns where a role's messages are, in order, without the retries that are due later than a time.
func (n *safetyNet) offsets(r role, dueBy time.Time) []int64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	var offsets []int64
	for offset, due := range n.fallen[r] {
		if dueBy.IsZero() || !due.After(dueBy) {
			offsets = append(offsets, offset)
		}
	}
	slices.Sort(offsets)
	return offsets
}

// held counts a role's messages: those that could be offered now, and the retries that are not yet due.
func (n *safetyNet) held(r role) (due, early int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	now := clock.Now()
	for _, at := range n.fallen[r] {
		if at.After(now) {
			early++
		}
	}
	return len(n.fallen[r]) - early, early
}

func (n *safetyNet) fallCount() (all int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, falls := range n.falls {
		all += falls
	}
	return all
}

func (n *safetyNet) fallsOf(r role) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.falls[r]
}

// refreshIfChanged is refresh for a caller that asks often. On most brokers nothing ever falls, so until something has,
// it goes by the broker's count, which lags by some seconds.
func (n *safetyNet) refreshIfChanged(ctx context.Context) error {
	s := n.store
	if made, err := s.has(ctx, roleNet); !made {
		return err
	}
	n.reading.Lock()
	readAt, size := n.readAt, n.size
	n.reading.Unlock()
	if !readAt.IsZero() && n.fallCount() == 0 {
		if time.Since(readAt) < maintainEvery {
			return nil
		}
		if found, err := s.inspect(ctx, s.name(roleNet)); err == nil && found.Messages == size {
			n.reading.Lock()
			defer n.reading.Unlock()
			n.readAt = time.Now()
			return nil
		}
	}
	return n.refresh(ctx)
}

// refresh reads what has been added since the last time.
func (n *safetyNet) refresh(ctx context.Context) error {
	s := n.store
	if made, err := s.has(ctx, roleNet); !made {
		n.reset()
		return err
	}
	n.reading.Lock()
	defer n.reading.Unlock()
	end, err := n.end(ctx)
	if errors.Is(err, broker.ErrNoQueue) {
		n.reset()
		n.readAt = time.Time{}
		return nil // It shows among the lost.
	}
	if errors.Is(err, errSilent) {
		// Whoever made it again may have died before its first entry.
		writing, cancel := context.WithTimeout(ctx, tidyWait)
		defer cancel()
		_ = n.remove(writing, nil)
	}
	if err == nil && (n.readAt.IsZero() || end != n.last) {
		err = n.readUpTo(ctx, end)
	}
	if errors.Is(err, errNoReplica) {
		// Only its first note is in it, so there is nothing to read.
		if found, countErr := s.inspect(ctx, s.name(roleNet)); countErr == nil && found.Messages == 1 {
			return nil
		}
	}
	if err == nil {
		n.readAt, n.size = time.Now(), int(end.offset)+1
	}
	return err
}

var errOtherStream = errors.New("the stream was deleted and made again")

// readUpTo reads the entries that are new. It reads the last known one again, and starts over if that shows that the
// stream was replaced.
func (n *safetyNet) readUpTo(ctx context.Context, end entryID) error {
	if !n.readAt.IsZero() && end.offset > n.last.offset {
		known := n.last
		err := n.read(ctx, known.offset, end.offset, func(m stored) error {
			if m.offset > known.offset {
				return n.apply(m)
			} else if idOf(m) != known {
				return errOtherStream
			}
			return nil
		})
		if !errors.Is(err, errOtherStream) {
			return err
		}
	}
	// Counts go on from what was known until the whole has been read.
	fresh := safetyNet{}
	if err := n.read(ctx, 0, end.offset, fresh.apply); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.last, n.fallen, n.falls = fresh.last, fresh.fallen, fresh.falls
	return nil
}

func (n *safetyNet) reset() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.fallen, n.falls = nil, nil
}

func (n *safetyNet) apply(m stored) error {
	if m.RoutingKey == string(roleNet) {
		var read netNote
		_ = json.Unmarshal(m.Body, &read) // A newer note may differ in all but its version.
		if read.Version > noteVersion {
			return fmt.Errorf("a note in the stream was %w", broker.ErrNewer)
		}
		n.drop(read.Removed)
		n.last = idOf(m)
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	r := role(strings.TrimPrefix(m.RoutingKey, role("").fallKey()))
	if n.fallen == nil {
		n.fallen, n.falls = map[role]map[int64]time.Time{}, map[role]int{}
	}
	if n.fallen[r] == nil {
		n.fallen[r] = map[int64]time.Time{}
	}
	n.fallen[r][m.offset] = dueTime(m.Raw)
	n.falls[r]++
	n.last = idOf(m)
	return nil
}

// dueTime returns when a retry is due, or the zero time for any other message. A retry that was rejected out of
// its delay's queue has no wait left.
func dueTime(stored content.Raw) time.Time {
	var ms int64
	if _, err := fmt.Sscan(string(stored.Header(content.DueHeader)), &ms); err != nil || wasHurried(stored) {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}
