package rabbitmq

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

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

func TestChangingTheWindowMarksNoMessageOfASlowQueue(t *testing.T) {
	t.Parallel()
	const messages, window = 20, 5
	user := testbroker.NewQueue(t, testbroker.Quorum)
	user.Publish(t, make([]testbroker.Message, messages)...)
	arrived := make(arrivals, messages)
	source := openQueue(t, user, user.URL).Source(broker.LaneMain, arrived)
	defer source.Close()
	source.SetWindow(window)
	testbroker.Eventually(t, "a full window", func() bool { return len(arrived) == window })

	resume := user.Node.Stall(t, user.Name)
	for range window {
		(<-arrived).Ack()
	}
	source.SetWindow(messages)
	time.Sleep(time.Second) // The stall outlasts the 250 ms after which the broker answers a count with zeros.
	resume()
	testbroker.Eventually(t, "the other messages", func() bool { return len(arrived) == messages-window })
	for range messages - window {
		expect(t, "redelivered", (<-arrived).Redelivered(), false)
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

func TestChangingTheWindowOfABrakedSourceReadsNoMoreAhead(t *testing.T) {
	t.Parallel()
	const messages, window = 200, 20
	user := testbroker.NewQueue(t, testbroker.Classic)
	user.Publish(t, make([]testbroker.Message, messages)...)
	arrived := make(arrivals, messages)
	source := openQueue(t, user, user.URL).Source(broker.LaneMain, arrived)
	defer source.Close()
	source.SetWindow(window)
	testbroker.Eventually(t, "a full window", func() bool { return len(arrived) == window })

	source.(broker.Braking).Brake(true)
	ctx, cancel := context.WithTimeout(t.Context(), testbroker.Patience)
	defer cancel()
	for smaller := window - 1; smaller > 0; smaller-- {
		source.SetWindow(smaller)
		source.AwaitPause(ctx)
	}
	expect(t, "messages held", len(arrived), window)
	for range window {
		(<-arrived).Ack()
	}
	testbroker.Eventually(t, "a message, now that there is room", func() bool { return len(arrived) > 0 })
}
