package rabbitmq

import (
	"context"
	"maps"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
)

// records implements [broker.Records] as a queue of writes. Anyone appends to
// it; a reader takes its lock, and removes the writes that no longer count.
type records struct{ *vhost }

func (r records) Put(ctx context.Context, record broker.Record) error {
	return r.write(ctx, envelope.Entry{Record: record})
}

func (r records) Delete(ctx context.Context, key broker.Key) error {
	return r.write(ctx, envelope.Entry{Record: broker.Record{Key: key}, Deleted: true})
}

func (r records) write(ctx context.Context, e envelope.Entry) error {
	sealed, err := envelope.SealEntry(e)
	if err != nil {
		return err
	}
	if err := r.enqueueOne(ctx, r.quorum(r.names.records()), sealed); err != nil {
		return err
	}
	r.delays.changed(e.Key, e.Deleted)
	return r.hint(ctx, e)
}

// hint tells the watchers of a change, in full, so that they need not read the queue.
func (r records) hint(ctx context.Context, e envelope.Entry) error {
	body, err := envelope.SealEntry(e)
	if err != nil {
		return err
	}
	return r.broadcast(ctx, r.names.changes(), "", amqp.Publishing{Body: body})
}

func (r records) Watch(changed func(broker.Change)) {
	notify := func(c broker.Change) {
		r.delays.changed(c.Key, c.Deleted)
		changed(c)
	}
	r.subscribe(r.names.changes(), func() { notify(broker.Change{}) }, func(d amqp.Delivery) {
		notify(envelope.OpenChange(rawOf(d).Body))
	})
}

func (r records) List(ctx context.Context, queue string, kinds ...broker.Kind) (list []broker.Record, err error) {
	err = r.browse(ctx, r.names.records(), func(s *scan) error {
		live, err := compact(s)
		list = slices.DeleteFunc(live, func(record broker.Record) bool { return !record.Of(queue) || !slices.Contains(kinds, record.Kind) })
		return err
	})
	return list, err
}

// compact returns the records that count, and removes all other writes that it
// can read. It removes the oldest first, so that if it is cut short no deleted
// or expired record uncovers the one before it.
func compact(s *scan) ([]broker.Record, error) {
	type write struct {
		envelope.Entry
		tag uint64
	}
	latest := map[broker.Key]write{}
	var spent []uint64
	err := s.atOnce(func(d amqp.Delivery) {
		e, err := envelope.OpenEntry(rawOf(d).Body)
		if err != nil {
			return
		}
		if earlier, found := latest[e.Key]; found {
			spent = append(spent, earlier.tag)
		}
		latest[e.Key] = write{e, d.DeliveryTag}
	})
	if err != nil {
		return nil, err
	}
	var live []broker.Record
	now := time.Now()
	for w := range maps.Values(latest) {
		if w.Deleted || w.Expired(now) {
			spent = append(spent, w.tag)
		} else {
			live = append(live, w.Record)
		}
	}
	if err := s.remove(spent...); err != nil {
		return nil, err
	}
	return live, nil
}
