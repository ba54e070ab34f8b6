package jetstream

import (
	"context"
	"crypto/rand"

	"github.com/antidote-mq/antidote/internal/broker"
)

// Forget leaves the queue's streams and records on the server. JetStream cannot delete
// a stream only if it is empty, so a delete could take another replica's write with it.
func (q *queue) Forget(ctx context.Context) (gone bool, err error) {
	conn, err := q.link.current(ctx)
	if err != nil {
		return false, err
	}
	// A copy that moves between streams could be missed by one look, but it changes the second.
	var writes [2]uint64
	for i := range writes {
		if _, err := conn.consumerInfo(ctx, q.user); !missing(err) {
			return false, err
		}
		for _, r := range roles {
			info, err := conn.streamInfo(ctx, q.streams[r].name, "")
			if info.State.Msgs > 0 || err != nil && !missing(err) {
				return false, err
			}
			writes[i] += info.State.LastSeq
		}
	}
	if disabled, err := q.Switch(ctx, broker.SwitchDisabled); disabled || err != nil || writes[0] != writes[1] {
		return false, err
	}
	q.release()
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.queues, q.user.String())
	return true, nil
}

// release ends the handle's goroutines and subscriptions.
func (q *queue) release() {
	q.end(broker.ErrNoQueue)
	if c, _, _ := q.link.state(); c != nil {
		c.release(q.link.inboxes)
	}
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
