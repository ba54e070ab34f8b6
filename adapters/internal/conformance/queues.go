package conformance

import (
	"errors"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/antidote-mq/antidote/internal/broker"
)

var queueTests = topic{
	"BadNamesAreUnguardable":       badNamesAreUnguardable,
	"WhatIsMissingReadsAsEmpty":    whatIsMissingReadsAsEmpty,
	"AQueueMayAppearLater":         aQueueMayAppearLater,
	"AQueueMayBeMadeAgain":         aQueueMayBeMadeAgain,
	"ReplicasPrepareAtOnce":        replicasPrepareAtOnce,
	"CountsSayWhereMessagesAre":    countsSayWhereMessagesAre,
	"QueuesShareNothingButABroker": queuesShareNothingButABroker,
}

func (w *world) mustBe(err, want error) {
	w.Helper()
	if !errors.Is(err, want) {
		w.Fatalf("got the error %v, want: %v", err, want)
	}
}

func (r *replica) firstInLine() int {
	r.w.Helper()
	n, err := r.FirstInLine(r.w.ctx())
	r.w.must(err)
	return n
}

func badNamesAreUnguardable(w *world) {
	r := w.connect()
	for _, name := range []string{"", strings.Repeat("x", 300) + ".y"} {
		_, err := r.Broker.Queue(name)
		w.mustBe(err, broker.ErrUnguardable)
	}
}

func whatIsMissingReadsAsEmpty(w *world) {
	w.publish("a", "b")
	r := w.connect()
	w.must(r.Ping(w.ctx()))
	r.awaitCounts(broker.Counts{Waiting: 2})
	equal(w, "first in line", r.firstInLine(), 0)
	equal(w, "dead letters", r.letterIDs(), nil)
	equal(w, "disabled", r.isOn(broker.SwitchDisabled), false)
	equal(w, "records", r.list(broker.KindQueue), nil)
	w.must(r.Records().Delete(w.ctx(), broker.Key{Kind: broker.KindQueue, Queue: w.user.Name}))
}

func aQueueMayAppearLater(w *world) {
	w.user.Delete(w)
	r := w.connect()
	w.mustBe(r.Prepare(w.ctx()), broker.ErrNoQueue)
	_, err := r.Counts(w.ctx())
	w.mustBe(err, broker.ErrNoQueue)

	w.user.Create(w)
	w.must(r.Prepare(w.ctx()))
	r.consume("a")
}

func aQueueMayBeMadeAgain(w *world) {
	r := w.start()
	main := r.read(broker.LaneMain, 4)
	w.publish("old")
	old := main.next()
	r.store(dead(old))

	w.user.Delete(w)
	w.eventually("the source to miss the queue", func() bool { return errors.Is(main.lastTrouble(), broker.ErrNoQueue) })
	equal(w, "a delivery of a deleted queue is alive", old.Alive(), false)
	counts, err := r.Counts(w.ctx())
	w.mustBe(err, broker.ErrNoQueue)
	equal(w, "counts", counts, broker.Counts{Dead: 1})

	w.user.Create(w)
	w.publish("new")
	main.skipTo("new")
	w.eventually("the trouble to end", func() bool { return main.lastTrouble() == nil })

	// The old delivery may share its tag or sequence with a new one.
	old.Ack()
	main.close()
	r.read(broker.LaneMain, 4).expect("new")
}

func replicasPrepareAtOnce(w *world) {
	replicas := []*replica{w.connect(), w.connect(), w.connect()}
	var group errgroup.Group
	for _, r := range replicas {
		group.Go(func() error { return r.Prepare(w.ctx()) })
	}
	w.must(group.Wait())

	d := replicas[0].consume("a")[0]
	replicas[1].store(first(d), dead(d))
	w.must(replicas[2].Prepare(w.ctx()))
	replicas[2].awaitCounts(broker.Counts{Waiting: 1, Dead: 1})
}

func countsSayWhereMessagesAre(w *world) {
	r := w.start()
	d := r.consume("a")[0]
	w.publish("b", "c", "d")
	r.store(first(d), retry(d, time.Hour), retry(d, time.Hour), retry(d, 2*time.Hour), dead(d), dead(d))
	want := broker.Counts{Waiting: 4, Retrying: 3, Dead: 2}
	r.awaitCounts(want)
	// A process that has used none of these delays finds them too.
	w.connect().awaitCounts(want)
}

func queuesShareNothingButABroker(w *world) {
	r, other := w.start(), w.on(w.user.Another(w)).start()
	d := r.consume("a")[0]
	r.store(first(d), retry(d, time.Hour), dead(d))
	w.must(r.SetSwitch(w.ctx(), broker.SwitchDisabled, true))
	r.awaitCounts(broker.Counts{Waiting: 1, Retrying: 1, Dead: 1})

	other.awaitCounts(broker.Counts{})
	equal(w, "first in line", other.firstInLine(), 0)
	equal(w, "dead letters", other.letterIDs(), nil)
	equal(w, "disabled", other.isOn(broker.SwitchDisabled), false)
}
