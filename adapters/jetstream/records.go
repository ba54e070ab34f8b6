package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
)

const (
	// bucketBytes limits the bucket in an account that insists on a limit.
	bucketBytes = 16 << 20
	// sweepEvery is how often a process that writes expiring records removes the expired.
	sweepEvery = time.Hour
)

// records implements [broker.Records] on a key-value bucket, used as the stream
// that it is. The server republishes each write once it is stored, so watching
// takes no consumer, and works before the bucket exists.
type records struct {
	*account
	stream    string
	root      string // of the keys' subjects, with the last dot
	changes   string // the subjects of republished writes
	nextSweep atomic.Int64
}

func newRecords(a *account) *records {
	bucket := sharedName(a.prefix, "records")
	return &records{account: a, stream: "KV_" + bucket, root: "$KV." + bucket + ".", changes: a.prefix + ".records.>"}
}

func (r *records) subject(key broker.Key) string {
	return r.root + string(key.Kind) + "." + digest(key.Queue, key.Item)
}

func (r *records) ensureBucket(ctx context.Context, conn *connection, sourceReplicas int) error {
	bucket := jetstream.StreamConfig{
		Name: r.stream, Description: "Kept by antidote: what its replicas share.", Subjects: []string{r.root + ">"},
		Storage: jetstream.FileStorage, Discard: jetstream.DiscardNew, MaxMsgsPerSubject: 1, AllowRollup: true,
		RePublish: &jetstream.RePublish{Source: r.root + ">", Destination: r.changes},
	}
	return r.ensureShared(ctx, conn, bucket, bucketBytes, sourceReplicas)
}

// ensureShared creates a stream that has a limit only if the account insists on one.
func (a *account) ensureShared(ctx context.Context, conn *connection, stream jetstream.StreamConfig, limit int64, sourceReplicas int) error {
	err := a.ensureStream(ctx, conn, stream, sourceReplicas)
	if hasCode(err, codeMaxBytesRequired) {
		stream.MaxBytes = limit
		err = a.ensureStream(ctx, conn, stream, sourceReplicas)
	}
	return err
}

func (r *records) Put(ctx context.Context, record broker.Record) error {
	conn, err := r.link.current(ctx)
	if err != nil {
		return err
	}
	if err = r.mayReplace(ctx, conn, record.Key); missing(err) {
		err = r.ensureBucket(ctx, conn, sourceReplicas(ctx, conn, record.Queue))
	}
	if err == nil {
		_, err = r.write(ctx, conn, envelope.Entry{Record: record})
	}
	if err != nil {
		return fmt.Errorf("writing a record: %w", err)
	}
	if now := time.Now(); !record.Expires.IsZero() && now.Unix() >= r.nextSweep.Load() {
		r.nextSweep.Store(now.Add(sweepEvery).Unix())
		r.sweep(ctx, conn)
	}
	return nil
}

// mayReplace refuses a key that a newer version has written, as the bucket keeps
// only the last write. It also tells of a missing bucket.
func (r *records) mayReplace(ctx context.Context, conn *connection, key broker.Key) error {
	m, err := conn.message(ctx, r.stream, lookup{LastOn: r.subject(key)})
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if _, err := envelope.OpenEntry(m.Data); errors.Is(err, broker.ErrNewer) {
		return fmt.Errorf("the key %s was %w", strings.TrimPrefix(r.subject(key), r.root), err)
	}
	return nil
}

// sourceReplicas returns how many replicas a queue's stream has, or 0 if that cannot be told.
func sourceReplicas(ctx context.Context, conn *connection, queue string) int {
	user, err := parseQueueName(queue)
	if err != nil {
		return 0
	}
	info, _ := conn.streamInfo(ctx, user.stream, "")
	return info.Config.Replicas
}

func (r *records) write(ctx context.Context, conn *connection, e envelope.Entry) (sequence uint64, err error) {
	data, err := envelope.SealEntry(e)
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	sequence, err = placeOf(conn.js.Publish(ctx, r.subject(e.Key), data))
	return sequence, conn.explain(err)
}

// Delete writes a tombstone, for the watchers, and then removes it.
func (r *records) Delete(ctx context.Context, key broker.Key) error {
	conn, err := r.link.current(ctx)
	if err != nil {
		return err
	}
	var tombstone uint64
	if err = r.mayReplace(ctx, conn, key); missing(err) {
		return nil
	} else if err == nil {
		tombstone, err = r.write(ctx, conn, envelope.Entry{Record: broker.Record{Key: key}, Deleted: true})
	}
	if err != nil {
		return fmt.Errorf("deleting a record: %w", err)
	}
	// If this fails, a later write has replaced it, or a sweep will remove it.
	_ = conn.deleteMessage(ctx, r.stream, tombstone)
	return nil
}

// entries visits those that this version can read. It has no last sequence,
// as a key that is rewritten meanwhile moves to the end.
func (r *records) entries(ctx context.Context, conn *connection, filter string, visit func(envelope.Entry, uint64)) error {
	all := scan{conn: conn, stream: r.stream, filter: r.root + filter, through: math.MaxUint64}
	return all.each(ctx, func(m *nats.Msg, sequence uint64) error {
		if e, err := envelope.OpenEntry(m.Data); err == nil {
			visit(e, sequence)
		}
		return nil
	})
}

func (r *records) List(ctx context.Context, queue string, kinds ...broker.Kind) ([]broker.Record, error) {
	conn, err := r.link.current(ctx)
	if err != nil {
		return nil, err
	}
	found, now := map[broker.Key]broker.Record{}, time.Now()
	for _, kind := range kinds {
		err := r.entries(ctx, conn, string(kind)+".*", func(e envelope.Entry, _ uint64) {
			if e.Deleted || e.Expired(now) || e.Kind == broker.KindSwitch || !e.Of(queue) {
				delete(found, e.Key)
			} else {
				found[e.Key] = e.Record
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return slices.Collect(maps.Values(found)), nil
}

// sweep removes by sequence, so it cannot undo a write that comes meanwhile.
func (r *records) sweep(ctx context.Context, conn *connection) {
	var failure error
	err := r.entries(ctx, conn, ">", func(e envelope.Entry, sequence uint64) {
		if failure == nil && (e.Deleted || e.Expired(time.Now())) {
			failure = conn.deleteMessage(ctx, r.stream, sequence)
		}
	})
	if err = errors.Join(err, failure); err != nil {
		r.log.Debug("cannot remove expired records", zap.Error(err))
	}
}

func (r *records) Watch(changed func(broker.Change)) {
	r.link.listen(r.changes, func() { changed(broker.Change{}) }, func(m *nats.Msg) { changed(envelope.OpenChange(m.Data)) })
}

func (q *queue) switchKey(s broker.Switch) broker.Key {
	return broker.Key{Kind: broker.KindSwitch, Queue: q.user.String(), Item: string(s)}
}

func (q *queue) SetSwitch(ctx context.Context, s broker.Switch, on bool) error {
	return q.records.Put(ctx, broker.Record{Key: q.switchKey(s), Value: strconv.AppendBool(nil, on)})
}

func (q *queue) Switch(ctx context.Context, s broker.Switch) (on bool, err error) {
	conn, err := q.link.current(ctx)
	if err != nil {
		return false, err
	}
	m, err := conn.message(ctx, q.records.stream, lookup{LastOn: q.records.subject(q.switchKey(s))})
	// An empty value is how other clients delete a key.
	if missing(err) || err == nil && len(m.Data) == 0 {
		return false, nil
	}
	var e envelope.Entry
	if err == nil {
		e, err = envelope.OpenEntry(m.Data)
	}
	if err == nil && !e.Deleted {
		err = json.Unmarshal(e.Value, &on)
	}
	if err != nil {
		return false, fmt.Errorf("reading the switch %q: %w", s, err)
	}
	return on, nil
}
