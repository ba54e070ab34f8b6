package jetstream

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/clock"
)

const (
	// bucketBytes limits a record store in an account that insists on a limit.
	bucketBytes = 16 << 20
	// sweepEvery is how often a process that writes expiring records removes the expired.
	sweepEvery = time.Hour
	fewRecords = 3
)

// recordStore is a stream that keeps the last write of each key: the bucket that
// queues share, or one queue's state stream. The server republishes each write once
// it is stored, so watching takes no consumer, and works before the stream exists.
type recordStore struct {
	ownStream
	account *account
	link    scope
	queue   string // whose records it holds, or broker.EveryQueue
	changes string // the subjects of republished writes

	nextSweep atomic.Int64
	followed  sync.Once
}

func newBucket(a *account) *recordStore {
	name := sharedName(a.prefix, "records")
	return &recordStore{
		ownStream: ownStream{name: "KV_" + name, root: "$KV." + name + "."},
		account:   a, link: a.link.scoped(inboxBucket), queue: broker.EveryQueue, changes: a.prefix + ".records.>",
	}
}

func newStateStream(q *queue) *recordStore {
	return &recordStore{
		ownStream: newOwnStream(q.prefix, roleState, q.user),
		account:   q.account, link: q.link, queue: q.user.String(), changes: q.prefix + ".changes." + q.user.String() + ".>",
	}
}

func leafOf(key broker.Key) string { return string(key.Kind) + "." + digest(key.Queue, key.Item) }

func (s *recordStore) ensure(ctx context.Context, like jetstream.StreamConfig) error {
	conn, err := s.link.current(ctx)
	if err != nil {
		return err
	}
	return s.account.ensureStream(ctx, conn, streamSpec{
		ownStream: s.ownStream, like: like, requiredMaxBytes: bucketBytes, domainSubjectsOnly: true,
		config: jetstream.StreamConfig{
			Description: "Kept by antidote: what its replicas share.", Subjects: []string{s.root + ">"},
			Discard: jetstream.DiscardNew, MaxMsgsPerSubject: 1, AllowRollup: s.queue == broker.EveryQueue,
			RePublish: &jetstream.RePublish{Source: s.root + ">", Destination: s.changes},
		},
	})
}

// read returns what is stored for a key, which is nil if there is nothing. A missing stream is an error.
func (s *recordStore) read(ctx context.Context, key broker.Key) ([]byte, error) {
	m, err := s.last(ctx, key)
	return m.Data, err
}

// last is read, with the write's sequence.
func (s *recordStore) last(ctx context.Context, key broker.Key) (m storedMessage, err error) {
	conn, err := s.link.current(ctx)
	if err != nil {
		return m, err
	}
	if m, err = conn.message(ctx, s.name, lookup{LastOn: s.root + leafOf(key)}); errors.Is(err, jetstream.ErrMsgNotFound) {
		return m, nil
	}
	return m, err
}

// mayReplace refuses a key that a newer version has written, as the stream keeps
// only the last write. It also tells of a missing stream.
func (s *recordStore) mayReplace(ctx context.Context, key broker.Key) error {
	data, err := s.read(ctx, key)
	return cmp.Or(refuseNewer(leafOf(key), data), err)
}

// refuseNewer fails for what a newer version has written. A redirect only looks like that.
func refuseNewer(leaf string, data []byte) error {
	if _, err := envelope.OpenEntry(data); errors.Is(err, broker.ErrNewer) && !isRedirect(data) {
		return fmt.Errorf("the key %s was %w", leaf, err)
	}
	return nil
}

func (s *recordStore) write(ctx context.Context, leaf string, data []byte) (sequence uint64, err error) {
	return s.send(ctx, write{leaf: leaf, payload: data})
}

func (s *recordStore) send(ctx context.Context, w write) (sequence uint64, err error) {
	conn, err := s.link.current(ctx)
	if err != nil {
		return 0, err
	}
	w.stream, w.awaitStream = s.ownStream, true
	return conn.sendWhole(ctx, w)()
}

func (s *recordStore) writeEntry(ctx context.Context, e envelope.Entry) (sequence uint64, err error) {
	data, err := envelope.SealEntry(e)
	if err != nil {
		return 0, err
	}
	return s.write(ctx, leafOf(e.Key), data)
}

// writeEntryAfter is writeEntry, but does nothing unless the key's last write still has a sequence, which is zero for none.
func (s *recordStore) writeEntryAfter(ctx context.Context, e envelope.Entry, sequence uint64) error {
	data, err := envelope.SealEntry(e)
	if err == nil {
		_, err = s.send(ctx, write{leaf: leafOf(e.Key), payload: data, unique: true, after: sequence})
	}
	return err
}

func (s *recordStore) remove(ctx context.Context, sequence uint64) error {
	conn, err := s.link.current(ctx)
	if err != nil {
		return err
	}
	return conn.deleteCopy(ctx, s.ownStream, sequence)
}

// each visits what is stored under the leaves that match filter. It has no last
// sequence, as a key that is rewritten meanwhile moves to the end.
func (s *recordStore) each(ctx context.Context, filter string, visit func(leaf string, data []byte, sequence uint64) error) error {
	conn, err := s.link.current(ctx)
	if err != nil {
		return err
	}
	// Most kinds have a record or two, and to ask for each of those costs less than a consumer does.
	from := uint64(1)
	for range fewRecords {
		m, found, err := conn.nextMessage(ctx, s.name, s.root+filter, from)
		if !found {
			if streamGone(err) && from == 1 {
				return nil
			}
			return err
		}
		if err := visit(strings.TrimPrefix(m.Subject, s.root), m.Data, m.Sequence); err != nil {
			return err
		}
		from = m.Sequence + 1
	}
	return conn.scan(ctx, s.name, s.root+filter, math.MaxUint64, func(m *nats.Msg, sequence uint64) error {
		if sequence < from {
			return nil
		}
		return visit(strings.TrimPrefix(m.Subject, s.root), m.Data, sequence)
	})
}

// list adds a queue's unexpired records to found. Those of another queue in a state stream are forged.
func (s *recordStore) list(ctx context.Context, queue string, kinds []broker.Kind, found map[broker.Key]broker.Record) error {
	now := clock.Now()
	for _, kind := range kinds {
		err := s.each(ctx, string(kind)+".*", func(_ string, data []byte, _ uint64) error {
			if e, err := envelope.OpenEntry(data); err == nil && e.Of(queue) && e.Of(s.queue) {
				if found[e.Key] = e.Record; e.Deleted || e.Expired(now) || e.Kind == broker.KindSwitch {
					delete(found, e.Key)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// sweepIfDue removes the deleted and expired records now and then. It removes by sequence, so it cannot undo a write
// that comes meanwhile.
func (s *recordStore) sweepIfDue(ctx context.Context) {
	now := clock.Now()
	if now.Unix() < s.nextSweep.Load() {
		return
	}
	s.nextSweep.Store(now.Add(sweepEvery).Unix())
	err := s.each(ctx, ">", func(_ string, data []byte, sequence uint64) error {
		if e, err := envelope.OpenEntry(data); err == nil && (e.Deleted || e.Expired(now)) {
			return s.remove(ctx, sequence)
		}
		return nil
	})
	if err != nil {
		s.account.log.Debug("cannot remove expired records", zap.Error(err))
	}
}

// redirect takes the place of a switch in the bucket once its queue has a state
// stream. A release that reads only the bucket takes it for a newer format, and so
// offers nothing, where it would otherwise ignore that the queue is disabled. It is a stored format.
type redirect struct {
	Version int    `json:"version"`
	MovedTo string `json:"moved_to"`
}

func isRedirect(data []byte) bool {
	var s redirect
	return json.Unmarshal(data, &s) == nil && s.MovedTo != ""
}
