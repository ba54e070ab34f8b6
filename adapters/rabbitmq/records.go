package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/clock"
)

// The kinds of record that stay inside this adapter.
const (
	kindWait  broker.Kind = "wait"  // a queue was made for a delay; Item is its milliseconds
	kindStore broker.Kind = "store" // a queue has records of its own
)

const (
	// writtenHeader holds the time of a write, in Unix nanoseconds.
	writtenHeader = "Antidote-Written"
	// tidyWait bounds a reader's removing of spent writes, which a broker's alarm can block.
	tidyWait     = 2 * time.Second
	storesAtOnce = 32
	// presenceLife is longer than any record of a replica counts for.
	presenceLife = 10 * time.Minute
)

// records implements [broker.Records] as queues of writes: a shared one that says which
// queues are guarded, and one in each queue's store. Anyone appends to such a queue;
// a reader takes its lock, and removes the writes that no longer count.
type records struct{ *vhost }

func isShared(key broker.Key) bool {
	return key.Queue == "" || key.Kind == broker.KindQueue || key.Kind == kindStore || key.Kind == broker.KindReplica
}

func (v *vhost) storeOf(key broker.Key) *store {
	if isShared(key) {
		return v.shared
	}
	return v.queue(key.Queue).store
}

// recordsRole names the queue for a kind of record. Replicas renew theirs all the time, so those have their own.
func (s *store) recordsRole(kind broker.Kind) role {
	if kind == broker.KindReplica {
		return rolePresence
	}
	if s.owner == "" {
		return roleRegistry
	}
	return roleRecords
}

func (r records) Put(ctx context.Context, record broker.Record) error {
	e := envelope.Entry{Record: record}
	if err := r.writeFormat1(ctx, e); err != nil {
		return err
	}
	return r.storeOf(e.Key).write(ctx, e)
}

func (r records) Delete(ctx context.Context, key broker.Key) error {
	s, e := r.storeOf(key), envelope.Entry{Record: broker.Record{Key: key}, Deleted: true}
	if err := r.writeFormat1(ctx, e); err != nil {
		return err
	}
	if found, err := s.stateOf(ctx, s.recordsRole(key.Kind)); found == absent {
		return err
	}
	return s.write(ctx, e)
}

func (s *store) write(ctx context.Context, e envelope.Entry) error {
	sealed, err := envelope.SealEntry(e)
	if err != nil {
		return err
	}
	written := amqp.Table{writtenHeader: strconv.FormatInt(clock.Now().UnixNano(), 10)}
	r, p := s.recordsRole(e.Kind), amqp.Publishing{Headers: written, Body: sealed}
	err = s.enqueue(ctx, packed(r, p))[0]
	if e.Kind == broker.KindTally || e.Kind == broker.KindLoop {
		// Nothing can be removed from the net, so a tally that is refused is only announced.
		if s.noteTally(); errors.Is(err, errNacked) {
			return errors.Join(err, s.send(ctx, s.newsExchange(), e))
		}
	}
	if errors.Is(err, errNacked) && !r.disposable() && !s.noStreams.Load() {
		// A policy's limit must not keep a queue from being disabled, or a retry from being stored.
		err = s.enqueue(ctx, packed(role(r.fallKey()), p))[0]
	}
	if err != nil || r == rolePresence {
		return err
	}
	s.index.changed(broker.Change{Record: e.Record, Deleted: e.Deleted})
	return s.send(ctx, s.newsExchange(), e)
}

// recordSet holds the records that count.
type recordSet map[broker.Key]broker.Record

func (r records) List(ctx context.Context, queue string, kinds ...broker.Kind) ([]broker.Record, error) {
	own := slices.ContainsFunc(kinds, func(k broker.Kind) bool { return k != broker.KindQueue && k != broker.KindReplica })
	guarded := slices.Contains(kinds, broker.KindQueue)
	all := recordSet{}
	var err error
	if slices.Contains(kinds, broker.KindReplica) {
		err = r.shared.readInto(ctx, rolePresence, all)
	}
	if err == nil && (guarded || own && queue == broker.EveryQueue) {
		err = r.shared.registry.readInto(ctx, r.shared, all)
	}
	if err == nil && own {
		err = r.addOwnRecords(ctx, all, queue)
	}
	if err == nil && (own || guarded) {
		err = r.addFormat1Records(ctx, all, queue)
	}
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(all, func(key broker.Key, _ broker.Record) bool { return !key.Of(queue) || !slices.Contains(kinds, key.Kind) })
	if own && queue == broker.EveryQueue {
		err = r.checkRegistry(ctx)
	}
	return slices.Collect(maps.Values(all)), err
}

// checkRegistry returns [broker.ErrListLost] if the list of queues has been deleted.
func (r records) checkRegistry(ctx context.Context) error {
	found, err := r.shared.stateOf(ctx, roleRegistry)
	if found == lost {
		return fmt.Errorf("queue %q %s, so %w", r.shared.name(roleRegistry), wasDeleted, broker.ErrListLost)
	}
	return err
}

// addOwnRecords adds those of one queue's store, or of every queue that the set names and the login may read.
func (r records) addOwnRecords(ctx context.Context, all recordSet, queue string) error {
	owners, stores := map[string]bool{queue: true}, map[string]bool{}
	if queue == broker.EveryQueue {
		for key := range all {
			if key.Kind == kindStore || key.Kind == broker.KindQueue {
				owners[key.Queue] = true
			}
			if key.Kind == kindStore {
				stores[key.Queue] = true
			}
		}
	}
	var mu sync.Mutex
	var reading errgroup.Group
	reading.SetLimit(storesAtOnce)
	for owner := range owners {
		if r.checkName(owner) != nil {
			continue
		}
		reading.Go(func() error {
			q := r.queue(owner)
			if !stores[owner] && queue == broker.EveryQueue && !q.knows(q.exchange()) {
				if unused, _ := r.hasExchange(ctx, q.unusedFlag()); unused {
					q.listedUnused.reset()
					return nil
				}
			}
			q.listedUnused.clear()
			own, err := q.readRecords(ctx)
			if queue == broker.EveryQueue && refusedWith(err, amqp.AccessRefused) {
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(all, own)
			return err
		})
	}
	return reading.Wait()
}

func (s *store) readRecords(ctx context.Context) (recordSet, error) {
	live := recordSet{}
	return live, s.readInto(ctx, s.recordsRole(""), live)
}

func (s *store) readInto(ctx context.Context, r role, live recordSet) error {
	s.followIfWatching(ctx)
	err := s.browse(ctx, r, true, func(scan *scan) error { return compact(ctx, scan, live) })
	// Any login may write to the shared store, so it says nothing of one queue's affairs.
	maps.DeleteFunc(live, func(key broker.Key, _ broker.Record) bool {
		return isShared(key) != (s.owner == "") || s.owner != "" && key.Queue != s.owner
	})
	return err
}

// write is an entry that a scan has read.
type write struct {
	envelope.Entry
	from stored
	at   int64
}

// replaces reports whether w, which was read later, is the later write. A queue keeps
// the order of its writes. They can fall out of it in another, so then clocks decide.
func (w write) replaces(earlier write) bool {
	return !w.from.hasFallen() && !earlier.from.hasFallen() || w.at >= earlier.at
}

// compact fills live with the records that count, and removes all other writes that
// it can read. It removes those that were replaced first, so that if it is cut short
// no deleted or expired record uncovers the one before it.
func compact(ctx context.Context, s *scan, live recordSet) error {
	latest := map[broker.Key]write{}
	var replaced, ended []stored
	err := s.visitSmall(ctx, func(m stored) {
		e, err := envelope.OpenEntry(m.Body)
		if err != nil {
			return
		}
		w := write{Entry: e, from: stored{tag: m.tag, offset: m.offset}}
		w.at, _ = strconv.ParseInt(string(m.Header(writtenHeader)), 10, 64)
		earlier, found := latest[e.Key]
		if found && !w.replaces(earlier) {
			w, earlier = earlier, w
		}
		if latest[e.Key] = w; found {
			replaced = append(replaced, earlier.from)
		}
	})
	if err != nil {
		return err
	}
	now := clock.Now()
	for key, w := range latest {
		if w.Deleted || w.Expired(now) {
			ended = append(ended, w.from)
		} else {
			live[key] = w.Record
		}
	}
	tidying, cancel := context.WithTimeout(ctx, tidyWait)
	defer cancel()
	if err = s.remove(tidying, replaced...); err == nil {
		err = s.remove(tidying, ended...)
	}
	if tidying.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
