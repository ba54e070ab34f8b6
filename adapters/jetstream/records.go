package jetstream

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
)

// ownerKey is the metadata of a state stream that names its queue. It is set once the stream has all of the records.
const ownerKey = "antidote.queue"

const streamsAtOnce = 32

// records implements [broker.Records]. A queue's records are in its state stream
// if [queue.Provision] has made one, and otherwise in the bucket.
type records struct {
	*account
	bucket  *recordStore
	watcher atomic.Pointer[func(broker.Change)]
}

// storeOf returns the store of a queue's records. A name that no queue can have is in the bucket.
func (r *records) storeOf(ctx context.Context, name string) (*recordStore, error) {
	if q, err := r.queue(name); err == nil {
		return q.locate(ctx)
	}
	return r.bucket, nil
}

// borrowStore is storeOf for a call that must not bring a forgotten queue's handle back,
// as when its guard signs out. If there is no handle, it makes one that lasts until done.
func (r *records) borrowStore(ctx context.Context, name string) (store *recordStore, done func(), err error) {
	r.mu.Lock()
	q, done := r.queues[name], func() {}
	r.mu.Unlock()
	if q == nil {
		user, badName := parseQueueName(name)
		if badName != nil {
			return r.bucket, done, nil //nolint:nilerr // A name that no queue can have is in the bucket.
		}
		q = newQueue(r.account, user, "."+rand.Text())
		done = q.release
	}
	store, err = q.locate(ctx)
	return store, done, err
}

// locate returns the store of the queue's records. A state stream is remembered
// for good, and the bucket for as long as it has no redirect for the queue.
func (q *queue) locate(ctx context.Context) (*recordStore, error) {
	store := q.lastStore.Load()
	if store == q.records.bucket {
		data, err := store.read(ctx, q.switchKey(broker.SwitchDisabled))
		if isRedirect(data) || denied(err) {
			store = nil
		} else if err != nil && !missing(err) {
			return nil, err
		}
	}
	if store == nil {
		return q.relocate(ctx)
	}
	return store, nil
}

// relocate is locate, with nothing remembered.
func (q *queue) relocate(ctx context.Context) (*recordStore, error) {
	conn, err := q.link.current(ctx)
	if err != nil {
		return nil, err
	}
	store := q.state
	if info, err := conn.streamIfAny(ctx, q.state.name); err != nil && !denied(err) {
		return nil, fmt.Errorf("looking at the stream %s: %w", q.state.name, err)
	} else if info.Config.Metadata[ownerKey] == "" {
		store = q.records.bucket
		switch data, unread := store.read(ctx, q.switchKey(broker.SwitchDisabled)); {
		case denied(err) && (denied(unread) || isRedirect(data)):
			return nil, fmt.Errorf("this login may not read the state of %s: %w", q.user, err)
		case unread != nil && !missing(unread):
			return nil, fmt.Errorf("reading the state of %s: %w%s", q.user, unread, remedy(unread))
		}
	}
	q.lastStore.Store(store)
	q.records.follow(store)
	return store, nil
}

func (r *records) Put(ctx context.Context, record broker.Record) error {
	store, err := r.storeToWrite(ctx, record.Key)
	if err == nil {
		_, err = store.writeEntry(ctx, envelope.Entry{Record: record})
	}
	if err != nil {
		return fmt.Errorf("writing a record: %w", err)
	}
	if !record.Expires.IsZero() {
		store.sweepIfDue(ctx)
	}
	return nil
}

// storeToWrite returns the store of a key that may be written, and makes it if it is missing.
func (r *records) storeToWrite(ctx context.Context, key broker.Key) (*recordStore, error) {
	store, err := r.storeOf(ctx, key.Queue)
	if err == nil {
		err = store.mayReplace(ctx, key)
	}
	if missing(err) {
		return r.create(ctx, key.Queue)
	}
	return store, err
}

// create makes the store of a queue whose store was found missing, with as many replicas as its stream has.
func (r *records) create(ctx context.Context, name string) (*recordStore, error) {
	q, badName := r.queue(name)
	if badName != nil {
		return r.bucket, r.bucket.ensure(ctx, jetstream.StreamConfig{})
	}
	store, err := q.relocate(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := q.link.current(ctx)
	if err != nil {
		return nil, err
	}
	theirs, err := conn.streamIfAny(ctx, q.user.stream)
	if err != nil {
		return nil, q.user.infoError(err)
	}
	return store, store.ensure(ctx, jetstream.StreamConfig{Replicas: theirs.Config.Replicas})
}

// Delete writes a tombstone, for the watchers, and then removes it.
func (r *records) Delete(ctx context.Context, key broker.Key) error {
	store, done, err := r.borrowStore(ctx, key.Queue)
	defer done()
	if err == nil {
		err = store.mayReplace(ctx, key)
	}
	if missing(err) {
		return nil
	}
	var tombstone uint64
	if err == nil {
		tombstone, err = store.writeEntry(ctx, envelope.Entry{Record: broker.Record{Key: key}, Deleted: true})
	}
	if err != nil {
		return fmt.Errorf("deleting a record: %w", err)
	}
	// If this fails, a sweep will remove it.
	_ = store.remove(ctx, tombstone)
	return nil
}

func (r *records) List(ctx context.Context, queue string, kinds ...broker.Kind) ([]broker.Record, error) {
	if queue == broker.EveryQueue {
		return r.listAll(ctx, kinds)
	}
	store, err := r.storeOf(ctx, queue)
	if err != nil {
		return nil, err
	}
	found := map[broker.Key]broker.Record{}
	if err := store.list(ctx, queue, kinds, found); err != nil {
		return nil, err
	}
	return slices.Collect(maps.Values(found)), nil
}

// listAll lists the records of every queue. It passes over the stores that the login may not read, and fails if it may
// not even look for them.
func (r *records) listAll(ctx context.Context, kinds []broker.Kind) ([]broker.Record, error) {
	conn, err := r.link.current(ctx)
	if err != nil {
		return nil, err
	}
	found := map[broker.Key]broker.Record{}
	noBucket := r.bucket.list(ctx, broker.EveryQueue, kinds, found)
	streams, noNames := conn.streamNames(ctx, r.prefix+".in.*."+string(roleState)+".>")
	switch {
	case noBucket != nil && !denied(noBucket):
		return nil, noBucket
	case noNames != nil && (!denied(noNames) || noBucket != nil):
		return nil, fmt.Errorf("listing the state streams: %w", noNames)
	}
	var mu sync.Mutex
	var reading errgroup.Group
	reading.SetLimit(streamsAtOnce)
	for _, stream := range streams {
		reading.Go(func() error {
			info, err := conn.streamIfAny(ctx, stream)
			if err != nil && !denied(err) {
				return fmt.Errorf("looking at the stream %s: %w", stream, err)
			}
			owner := info.Config.Metadata[ownerKey]
			if owner == "" {
				return nil
			}
			own, err := r.List(ctx, owner, kinds...)
			mu.Lock()
			defer mu.Unlock()
			for _, record := range own {
				found[record.Key] = record
			}
			return err
		})
	}
	if err := reading.Wait(); err != nil {
		return nil, err
	}
	return slices.Collect(maps.Values(found)), nil
}
