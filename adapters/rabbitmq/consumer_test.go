package rabbitmq

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// restless acks everything, and changes its window all the while.
type restless struct {
	source           broker.Source
	received, marked atomic.Int64
}

func (r *restless) Trouble(error) {}

func (r *restless) Deliver(d broker.Delivery) {
	if d.Redelivered() {
		r.marked.Add(1)
	}
	d.Ack()
	r.source.SetWindow(20 + int(r.received.Add(1)/10))
}

func TestChangingTheWindowMarksNoMessage(t *testing.T) {
	t.Parallel()
	const messages = 600
	user := testbroker.NewQueue(t, testbroker.Quorum)
	user.Publish(t, make([]testbroker.Message, messages)...)
	sink := &restless{}
	sink.source = openQueue(t, user, user.URL).Source(broker.LaneMain, sink)
	defer sink.source.Close()
	sink.source.SetWindow(20)
	testbroker.Eventually(t, "every message", func() bool { return sink.received.Load() == messages })
	if marked := sink.marked.Load(); marked > 0 {
		t.Errorf("%d messages that were never handed out came marked redelivered", marked)
	}
}

func TestChangingTheWindowMarksNoCopyOnItsWayToTheLine(t *testing.T) {
	t.Parallel()
	const batches = 60
	user := testbroker.NewQueue(t, testbroker.Quorum)
	q, sink := openQueue(t, user, user.URL), &restless{}
	must(t, q.Prepare(t.Context()))
	copies := slices.Repeat([]broker.Copy{{Place: broker.PlaceFirst}}, 10)
	sink.source = q.Source(broker.LaneFirst, sink)
	defer sink.source.Close()
	sink.source.SetWindow(20)
	for range batches {
		must(t, errors.Join(q.Store(t.Context(), copies)...))
	}
	testbroker.Eventually(t, "every copy", func() bool { return int(sink.received.Load()) == batches*len(copies) })
	if marked := sink.marked.Load(); marked > 0 {
		t.Errorf("%d copies that were never handed out came marked redelivered", marked)
	}
}
