package conformance

import (
	"bytes"
	"slices"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

var copyTests = topic{
	"FirstInLineKeepsItsOrder":           firstInLineKeepsItsOrder,
	"StoreLeavesTheOriginal":             storeLeavesTheOriginal,
	"ARetryComesBackToItsQueueAlone":     aRetryComesBackToItsQueueAlone,
	"WaitingRetriesHoldNothingBack":      waitingRetriesHoldNothingBack,
	"ARetryOutlivesItsReplica":           aRetryOutlivesItsReplica,
	"AFullPlaceRefusesAndLosesNothing":   aFullPlaceRefusesAndLosesNothing,
	"ARefusedCopyIsTakenWhenThereIsRoom": aRefusedCopyIsTakenWhenThereIsRoom,
}

func firstInLineKeepsItsOrder(w *world) {
	r := w.start()
	ids := numbered(300)
	copies := each(r.consume(ids...), first)
	r.store()
	r.store(copies[:1]...)
	r.store(copies[1:]...)
	equal(w, "first in line", r.firstInLine(), len(ids))
	r.read(broker.LaneMain, 4).expectNothing()

	line := r.read(broker.LaneFirst, 2)
	held := line.expect(ids[:2]...)
	w.eventually("those handed out to leave the count", func() bool { return r.firstInLine() == len(ids)-2 })
	line.onDeliver(broker.Delivery.Ack)
	line.SetWindow(64)
	ack(held...)
	line.expect(ids[2:]...)
	r.awaitCounts(broker.Counts{})
}

func storeLeavesTheOriginal(w *world) {
	r := w.start()
	w.publish("a")
	main := r.read(broker.LaneMain, 1)
	d := main.next()
	r.store(first(d), retry(d, time.Hour), dead(d))
	equal(w, "alive", d.Alive(), true)
	main.close()
	_, isCopy := r.read(broker.LaneMain, 1).expect("a")[0].Ledger()
	equal(w, "a copy came in its place", isCopy, false)
}

func aRetryComesBackToItsQueueAlone(w *world) {
	const delay = 700 * time.Millisecond
	sibling := w.on(w.user.Sibling(w)).start().read(broker.LaneMain, 4)
	r := w.start()
	d := r.consume("a")[0]
	sibling.expect("a")

	main, ready := r.read(broker.LaneMain, 4), r.read(broker.LaneReady, 4)
	stored := time.Now()
	r.store(retry(d, delay))
	ready.expect("a")[0].Ack()
	if waited := time.Since(stored); waited < delay {
		w.Fatalf("it came back after %s, want %s", waited, delay)
	}
	r.awaitCounts(broker.Counts{})
	main.expectNothing()
	sibling.expectNothing()
}

func waitingRetriesHoldNothingBack(w *world) {
	// More than a JetStream consumer lets be unacked.
	const waiting = 1100
	r := w.start()
	held := r.consume("slow", "quick")
	r.store(each(slices.Repeat(held[:1], waiting), func(d broker.Delivery) broker.Copy { return retry(d, time.Hour) })...)

	ready := r.read(broker.LaneReady, 1)
	r.store(retry(held[1], time.Millisecond))
	ready.expect("quick")[0].Ack()
	r.consume("healthy")
	r.awaitCounts(broker.Counts{Retrying: waiting})
}

func aRetryOutlivesItsReplica(w *world) {
	r := w.start()
	ids := numbered(50)
	held := r.consume(ids...)
	r.store(each(held, func(d broker.Delivery) broker.Copy { return retry(d, 300*time.Millisecond) })...)
	r.close()

	heir := w.start()
	ack(heir.read(broker.LaneReady, len(ids)).expect(ids...)...)
	heir.awaitCounts(broker.Counts{})
}

// startSmall starts a replica whose places hold a few copies of the delivery that it returns.
func (w *world) startSmall() (*replica, broker.Delivery) {
	w.Helper()
	w.storage.MaxBytes = 16 << 10
	r := w.start()
	w.user.Publish(w, testbroker.Message{ID: "a", Body: bytes.Repeat([]byte("x"), 2<<10)})
	main := r.read(broker.LaneMain, 1)
	defer main.close()
	d := main.next()
	d.Ack()
	return r, d
}

// fill stores copies until one is refused.
func (r *replica) fill(newCopy func() broker.Copy) (taken []broker.Copy, refused broker.Copy) {
	r.w.Helper()
	for range 100 {
		c := newCopy()
		if r.Store(r.w.ctx(), []broker.Copy{c})[0] != nil {
			equal(r.w, "an empty place refuses", len(taken) == 0, false)
			return taken, c
		}
		taken = append(taken, c)
	}
	r.w.Fatal("no copy is refused, far past storage.max_bytes")
	return nil, broker.Copy{}
}

func aFullPlaceRefusesAndLosesNothing(w *world) {
	r, d := w.startSmall()
	letters, refused := r.fill(func() broker.Copy { return dead(d) })
	retries, _ := r.fill(func() broker.Copy { return retry(d, time.Hour) })

	errs := r.Store(w.ctx(), []broker.Copy{refused, first(d)})
	w.must(errs[1])
	if errs[0] == nil {
		letters = append(letters, refused)
	}
	equal(w, "dead letters", r.letterIDs(), copyIDs(letters))
	r.awaitCounts(broker.Counts{Waiting: 1, Retrying: len(retries), Dead: len(letters)})
}

func aRefusedCopyIsTakenWhenThereIsRoom(w *world) {
	r, d := w.startSmall()
	taken, refused := r.fill(func() broker.Copy { return first(d) })
	line := r.read(broker.LaneFirst, len(taken))
	ack(line.take(len(taken))...)

	w.eventually("room for the copy", func() bool { return r.Store(w.ctx(), []broker.Copy{refused})[0] == nil })
	line.next().Ack()
	line.expectNothing()
	r.awaitCounts(broker.Counts{})
}
