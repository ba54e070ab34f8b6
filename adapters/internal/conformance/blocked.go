package conformance

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

var blockedTests = topic{
	"OnlyAnOwnerStores":           onlyAnOwnerStores,
	"ACopyStaysUntilItIsAcked":    aCopyStaysUntilItIsAcked,
	"ARepeatIsKeptOnce":           aRepeatIsKeptOnce,
	"AnIDCanBeUsedAgain":          anIDCanBeUsedAgain,
	"CopiesOutlastTheirOwners":    copiesOutlastTheirOwners,
	"EveryMessageIsKeptWhole":     everyBlockedMessageIsKeptWhole,
	"AnyProcessCountsThem":        anyProcessCountsThem,
	"AMissingCopyBreaksTheTenure": aMissingCopyBreaksTheTenure,
	"ACopyKeepsItsQueue":          aBlockedCopyKeepsItsQueue,
}

func onlyAnOwnerStores(w *world) {
	r := w.start()
	c := blocked(r.consume("a")[0])
	equal(w, "stored before a tenure", r.Store(w.ctx(), []broker.Copy{c})[0] == nil, false)
	r.takeOver().end()
	equal(w, "stored after a tenure", r.Store(w.ctx(), []broker.Copy{c})[0] == nil, false)
	r.takeOver()
}

func aCopyStaysUntilItIsAcked(w *world) {
	o := w.start().takeOver()
	copies := each(o.consume("a", "b", "c"), blocked)
	o.store(copies...)
	for range 2 {
		held := o.fetch(copies[2], copies[0])
		equal(w, "fetched", idsOf(held), []string{"c", "a"})
		for _, d := range held {
			ledger, isCopy := d.Ledger()
			equal(w, "ledger", ledger, copies[0].Ledger)
			equal(w, "a copy, alive, redelivered", []bool{isCopy, d.Alive(), d.Redelivered()}, []bool{true, true, false})
		}
	}
	o.fetch(copies[0])[0].Ack()
	o.end()
	equal(w, "fetched", idsOf(o.takeOver(copies[1:]...).fetch(copies[1:]...)), []string{"b", "c"})
}

func aRepeatIsKeptOnce(w *world) {
	o := w.start().takeOver()
	copies := each(o.consume("a", "b"), blocked)
	o.store(copies[0], copies[0], copies[1])
	o.store(copies...)
	o.end()

	o = w.start().takeOver(copies...)
	o.store(copies...)
	w.settle(o.fetch(copies[0])...)
	o.awaitCounts(broker.Counts{Blocked: 1})
	equal(w, "broken", o.isBroken(), false)
	o.end()
	o.takeOver(copies[1])
}

// A redrive that is run again stores a dead letter under the id that it had the first time.
func anIDCanBeUsedAgain(w *world) {
	o := w.start().takeOver()
	c := blocked(o.consume("a")[0])
	for range 2 {
		o.store(c)
		w.settle(o.fetch(c)...)
	}
	o.store(c)
	o.end()
	o.takeOver(c)
}

func copiesOutlastTheirOwners(w *world) {
	o, proxy := w.ownBehind()
	ids := numbered(300)
	copies := each(o.consume(ids...), blocked)
	o.store(copies[:200]...)
	w.settle(o.fetch(copies[:100]...)[:50]...)
	proxy.Close()

	o = w.start().takeOver(copies[50:200]...)
	o.store(copies[200:]...)
	ack(o.fetch(copies[250:]...)...)
	o.end()

	o = w.start().takeOver(copies[50:250]...)
	held := o.fetch(copies[50:250]...)
	equal(w, "fetched", idsOf(held), ids[50:250])
	equal(w, "any is redelivered", slices.ContainsFunc(held, broker.Delivery.Redelivered), false)
	w.settle(held...)
	o.awaitCounts(broker.Counts{})
}

func everyBlockedMessageIsKeptWhole(w *world) {
	sent := awkwardMessages()
	w.user.Publish(w, sent...)
	o := w.start().takeOver()
	originals := o.readInOrder().take(len(sent))
	copies := each(originals, blocked)
	o.store(copies...)
	ack(originals...)
	o.end()

	o = w.start().own()
	listed := o.list()
	equal(w, "listed", len(listed), len(sent))
	for _, c := range listed {
		i := slices.Index(copyIDs(copies), c.ID)
		equal(w, "place", c.Place, broker.PlaceBlocked)
		equal(w, "ledger", c.Ledger, copies[i].Ledger)
		equal(w, "id", c.Message.ID, originals[i].Message().ID)
	}
	o.awaitCounts(broker.Counts{Blocked: len(sent)})
	held := o.fetch(copies...)
	for i, d := range held {
		equal(w, "message", d.Message(), originals[i].Message())
		equal(w, "original", d.Original(), originals[i].Original())
	}
	w.settle(held...)
	o.awaitCounts(broker.Counts{})
	o.end()
	w.user.Delete(w)
	w.eventually("nothing to be left of them", o.forget)
}

func anyProcessCountsThem(w *world) {
	other := w.connect()
	await := func(want int) {
		w.Helper()
		other.awaitCounts(broker.Counts{Blocked: want})
		n, err := other.Blocked(w.ctx())
		w.must(err)
		equal(w, "blocked", n, want)
	}
	await(0)
	o := w.start().takeOver()
	copies := each(o.consume(numbered(5)...), blocked)
	o.store(copies...)
	await(5)
	w.settle(o.fetch(copies[:3]...)[:2]...)
	await(3)
	o.end()
	await(3)
	o.takeOver(copies[2:]...)
	await(3)
}

func aMissingCopyBreaksTheTenure(w *world) {
	o := w.start().takeOver()
	copies := each(o.consume("a", "b"), blocked)
	o.store(copies[0])
	equal(w, "fetched", errorOf(o.tenure.Fetch(w.ctx(), copyIDs(copies))) == nil, false)
	o.awaitBreak()
	o.end()
	o.takeOver(copies[0])
}

func aBlockedCopyKeepsItsQueue(w *world) {
	o, other := w.start().takeOver(), w.start()
	c := blocked(o.consume("a")[0])
	o.store(c)
	o.fetch(c)
	w.user.Delete(w)
	refuses := func() {
		w.Helper()
		equal(w, "forgotten", other.forget(), false)
		equal(w, "in use", errors.Is(errorOf(other.Retire(w.ctx())), broker.ErrInUse), true)
	}
	refuses()
	o.end()
	refuses()

	o = o.takeOver(c)
	w.settle(o.fetch(c)...)
	o.end()
	o.close()
	testbroker.Await(w, func() error { return errorOf(other.Retire(w.ctx())) })
}

// Stray tests that a tenure breaks at a copy which it has not stored, and that the next one lists it. plant writes a copy
// of PlaceBlocked through a handle that has no tenure, as a write of an earlier owner arrives that was held up.
func Stray(t *testing.T, kind testbroker.Kind, open Open, plant func(context.Context, broker.Queue, broker.Copy) error) {
	t.Helper()
	w := &world{T: t, user: testbroker.NewQueue(t, kind), open: open}
	o := w.start().takeOver()
	copies := each(o.consume("a", "b"), blocked)
	o.store(copies[0])
	w.must(plant(w.ctx(), w.start().Queue, copies[1]))
	o.awaitBreak()
	o.end()
	o.takeOver(copies...)
}
