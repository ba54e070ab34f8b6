package guard_test

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/internal/testbroker"
	"github.com/antidote-mq/antidote/policy"
)

// consumer is a door that the test works by hand.
type consumer struct {
	door.Attachment
	t      *testing.T
	offers chan door.Offer
	flow   atomic.Int32

	// Of an Own consumer.
	source    broker.Source
	window    int
	beforeAck atomic.Pointer[func()]
}

func (r *rig) consumer() *consumer { return &consumer{t: r.t, offers: make(chan door.Offer, 4096)} }

// shared attaches a consumer of what the guard reads.
func (r *rig) shared(prefetch, credit int) *consumer {
	c := r.consumer()
	c.Attachment = r.Attach(c, door.Shared)
	c.SetPrefetch(prefetch)
	c.Grant(door.Messages(credit))
	return c
}

// own attaches a consumer that reads the queue itself, as a listener's app does.
func (r *rig) own(prefetch, credit int) *consumer {
	testbroker.Eventually(r.t, "the queue is prepared", func() bool { return r.logs.FilterMessage("guarding the queue").Len() > 0 })
	c := r.consumer()
	c.source, c.window = r.Queue.Source(broker.LaneMain, c), prefetch
	r.t.Cleanup(c.source.Close)
	// The source reads nothing before the prefetch opens the flow.
	c.Attachment = r.Attach(c, door.Own)
	c.SetPrefetch(prefetch)
	c.Grant(door.Messages(credit))
	return c
}

// eachFeed runs test with both kinds of consumer.
func eachFeed(t *testing.T, test func(t *testing.T, attach func(r *rig, prefetch, credit int) *consumer)) {
	t.Parallel()
	t.Run("shared", func(t *testing.T) { test(t, (*rig).shared) })
	t.Run("own", func(t *testing.T) { test(t, (*rig).own) })
}

func (c *consumer) Offer(o door.Offer) { c.offers <- o }

func (c *consumer) Flow(f door.Flow) {
	c.flow.Store(int32(f))
	switch {
	case c.source == nil:
	case f == door.Open:
		c.source.SetWindow(c.window)
	default:
		c.source.SetWindow(0)
	}
}

func (c *consumer) Trouble(error) {}

func (c *consumer) Deliver(d broker.Delivery) { c.Attachment.Deliver(watchedDelivery{d, c}) }

// watchedDelivery lets a test hold up an ack.
type watchedDelivery struct {
	broker.Delivery
	by *consumer
}

func (d watchedDelivery) Ack() {
	if hook := d.by.beforeAck.Load(); hook != nil {
		(*hook)()
	}
	d.Delivery.Ack()
}

func (c *consumer) next() door.Offer {
	c.t.Helper()
	return await(c.t, "an offer", c.offers)
}

// take returns the next offer, which must be of that message.
func (c *consumer) take(id string) door.Offer {
	c.t.Helper()
	o := c.next()
	if got := o.Delivery.Message().ID; got != id {
		c.t.Fatalf("offered %s, want %s", got, id)
	}
	return o
}

// answer settles an offer, and renews its credit.
func (c *consumer) answer(o door.Offer, v door.Verdict) {
	c.t.Helper()
	if !c.Settle(o.ID, v) {
		c.t.Fatalf("the offer of %s has already ended", o.Delivery.Message().ID)
	}
	c.Grant(door.Messages(1))
}

// serve answers offers of the messages, in this order.
func (c *consumer) serve(ids string, v door.Verdict) {
	c.t.Helper()
	for id := range strings.FieldsSeq(ids) {
		c.answer(c.take(id), v)
	}
}

// wantNoOffer needs no wait: the guard offers within the call that allows it to.
func (c *consumer) wantNoOffer() {
	c.t.Helper()
	if len(c.offers) > 0 {
		c.t.Fatalf("offered %s, want nothing", c.next().Delivery.Message().ID)
	}
}

func (c *consumer) wantFlow(want door.Flow) {
	c.t.Helper()
	if got := door.Flow(c.flow.Load()); got != want {
		c.t.Fatalf("the flow is %d, want %d", got, want)
	}
}

var (
	success = door.Verdict{Outcome: policy.Success}
	failure = door.Verdict{Outcome: policy.Failure, Cause: "HTTP 500", Detail: "the app's secret"}
	poison  = door.Verdict{Outcome: policy.Poison, Cause: "HTTP 422"}
)
