package jetstream

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

// Watch follows the store of each queue that this process uses, now or later. A login
// may not subscribe to the changes of others. With no queue in use, it follows the bucket.
func (r *records) Watch(changed func(broker.Change)) {
	r.watcher.Store(&changed)
	r.mu.Lock()
	queues := slices.Collect(maps.Values(r.queues))
	r.mu.Unlock()
	if len(queues) == 0 {
		r.follow(r.bucket)
	}
	for _, q := range queues {
		r.link.workers.Go(func() {
			wait.Retry(q.link.life, func() error {
				_, err := q.relocate(q.link.life)
				return err
			}, func(err error) { q.log.Debug("cannot watch the records yet", zap.Error(err)) })
		})
	}
}

// follow starts to pass a store's changes to the watcher, if there is one.
func (r *records) follow(s *recordStore) {
	watcher := r.watcher.Load()
	if watcher == nil {
		return
	}
	s.followed.Do(func() {
		changed := *watcher
		s.link.listen(s.changes, func() { changed(s.anyChange()) }, func(_ *connection, m *nats.Msg) {
			if change, genuine := s.verify(s.link.life, m.Data); genuine {
				changed(change)
			}
		})
	})
}

// anyChange says that any record of the store may have changed.
func (s *recordStore) anyChange() broker.Change {
	return broker.Change{Record: broker.Record{Key: broker.Key{Queue: s.queue}}}
}

// verify checks what was heard against the stream, as it may come from another
// domain's stream, or from any client. A write that has been replaced since is passed
// over, as the later one is heard next.
func (s *recordStore) verify(ctx context.Context, heard []byte) (change broker.Change, genuine bool) {
	e, err := envelope.OpenEntry(heard)
	if err != nil {
		return s.anyChange(), true
	}
	if change = (broker.Change{Record: e.Record, Deleted: e.Deleted}); !e.Of(s.queue) || e.Kind == kindSettled {
		return change, false
	}
	stored, err := s.read(ctx, e.Key)
	if err != nil {
		return s.anyChange(), !streamGone(err)
	}
	return change, bytes.Equal(stored, heard) || e.Deleted && stored == nil
}
