package conformance

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// orderWindow is the window of every owner's source.
const orderWindow = 8

// owner is a replica during a tenure.
type owner struct {
	*replica
	tenure broker.Tenure
	end    func()

	mu       sync.Mutex
	disorder error
}

// own waits for a tenure.
func (r *replica) own() *owner {
	r.w.Helper()
	o, err := r.tryOwn(r.w.ctx())
	r.w.must(err)
	return o
}

func (r *replica) tryOwn(ctx context.Context) (*owner, error) {
	t, err := r.Own(ctx)
	if err != nil {
		return nil, err
	}
	o := &owner{replica: r, tenure: t, end: sync.OnceFunc(t.End)}
	r.w.Cleanup(o.end)
	return o, nil
}

// takeOver is own, for a tenure that must find these blocked copies and no others.
func (r *replica) takeOver(blocked ...broker.Copy) *owner {
	r.w.Helper()
	o := r.own()
	equal(r.w, "the blocked copies", each(o.list(), func(c broker.Waiting) string { return c.ID }), slices.Sorted(slices.Values(copyIDs(blocked))))
	return o
}

// list returns the blocked copies, in the order of their ids.
func (o *owner) list() (all []broker.Waiting) {
	o.w.Helper()
	o.w.must(o.tenure.List(o.w.ctx(), func(c broker.Waiting) { all = append(all, c) }))
	for _, c := range all {
		o.w.must(c.Err)
	}
	slices.SortFunc(all, func(a, b broker.Waiting) int { return strings.Compare(a.ID, b.ID) })
	return all
}

func (o *owner) fetch(copies ...broker.Copy) []broker.Delivery {
	o.w.Helper()
	deliveries, err := o.tenure.Fetch(o.w.ctx(), copyIDs(copies))
	o.w.must(err)
	equal(o.w, "the number of deliveries", len(deliveries), len(copies))
	return deliveries
}

// readInOrder starts the tenure's source, with its window open.
func (o *owner) readInOrder() *reader {
	s := &reader{w: o.w}
	s.Source = o.tenure.Source(s, broker.InOrder{Window: orderWindow, Disorder: func(err error) {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.disorder = err
	}})
	s.SetWindow(orderWindow)
	return s
}

func (o *owner) lastDisorder() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.disorder
}

func (o *owner) isBroken() bool {
	select {
	case <-o.tenure.Broken():
		return true
	default:
		return false
	}
}

func (o *owner) awaitBreak() {
	o.w.Helper()
	o.w.eventually("the tenure to break", o.isBroken)
	equal(o.w, "a broken tenure says why", o.tenure.Err() != nil, true)
}

// ownBehind is takeOver by a new replica, through a proxy that can take the broker away.
func (w *world) ownBehind() (*owner, *testbroker.Proxy) {
	w.Helper()
	r, proxy := w.startBehind()
	return r.takeOver(), proxy
}

// settle acks deliveries, and returns when the acks would outlast the process.
func (w *world) settle(deliveries ...broker.Delivery) {
	ack(deliveries...)
	for _, d := range deliveries {
		d.Outlet().Flush(w.ctx())
	}
}

func blocked(d broker.Delivery) broker.Copy {
	c := first(d)
	c.Place, c.Ledger.Conversation, c.Ledger.Position, c.Ledger.DueAt = broker.PlaceBlocked, "account 7", 1772600767000000, someTime
	return c
}
