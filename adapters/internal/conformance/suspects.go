package conformance

import (
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

var suspectTests = topic{
	"SuspectsWaitApartAndAreCounted":    suspectsWaitApartAndAreCounted,
	"TakingOneSuspectMarksNoOther":      takingOneSuspectMarksNoOther,
	"ADeadReplicasSuspectIsFoundMarked": aDeadReplicasSuspectIsFoundMarked,
	"OnlyAnOriginalCanLookLikeAStatus":  onlyAnOriginalCanLookLikeAStatus,
}

func suspect(d broker.Delivery) broker.Copy {
	c := first(d)
	c.Place = broker.PlaceSuspects
	return c
}

func (r *replica) suspects() (ready, held int) {
	r.w.Helper()
	ready, held, err := r.Suspects(r.w.ctx())
	r.w.must(err)
	return ready, held
}

func (r *replica) awaitReadySuspects(want int) {
	r.w.Helper()
	r.w.eventually("the number of suspects", func() bool {
		ready, _ := r.suspects()
		return ready == want
	})
}

// takeSuspect reads as the guard does: one message, from a source that then stops.
func (r *replica) takeSuspect(id string) (broker.Delivery, *reader) {
	r.w.Helper()
	source := r.read(broker.LaneSuspects, 1)
	d := source.expect(id)[0]
	source.Stop(r.w.ctx())
	return d, source
}

func suspectsWaitApartAndAreCounted(w *world) {
	ready, held := w.connect().suspects()
	equal(w, "suspects before Prepare", ready+held, 0)

	r := w.start()
	r.store(each(r.consume("a", "b"), suspect)...)
	r.awaitReadySuspects(2)
	r.awaitCounts(broker.Counts{Waiting: 2})
	equal(w, "first in line", r.firstInLine(), 0)
	main, line := r.read(broker.LaneMain, 1), r.read(broker.LaneFirst, 1)
	main.expectNothing()
	line.expectNothing()

	d, _ := r.takeSuspect("a")
	ledger, _ := d.Ledger()
	equal(w, "ledger", ledger, someLedger)
	r.awaitReadySuspects(1)
}

// A mark on a suspect is charged, so only a loss may set it.
func takingOneSuspectMarksNoOther(w *world) {
	r, ids := w.start(), numbered(8)
	r.store(each(r.consume(ids...), suspect)...)
	kept, _ := r.takeSuspect(ids[0])
	for _, id := range ids[1:] {
		d, source := r.takeSuspect(id)
		equal(w, id+" is marked", d.Redelivered(), false)
		d.Ack()
		source.close()
	}
	r.store(suspect(kept))
	kept.Ack()
	d, _ := r.takeSuspect(ids[0])
	equal(w, "a fresh copy is marked", d.Redelivered(), false)
}

func aDeadReplicasSuspectIsFoundMarked(w *world) {
	dying, proxy := w.startBehind()
	dying.store(suspect(dying.consume("a")[0]))
	dying.takeSuspect("a")
	proxy.Close()

	r := w.start()
	w.eventually("the suspect to be counted", func() bool {
		ready, held := r.suspects()
		return ready+held == 1
	})
	d, _ := r.takeSuspect("a")
	equal(w, "it is marked", d.Redelivered(), true)
}

func onlyAnOriginalCanLookLikeAStatus(w *world) {
	status := map[string]string{"Status": "408"}
	w.user.Publish(w, testbroker.Message{ID: "empty", Headers: status}, testbroker.Message{ID: "full", Headers: status, Body: []byte("x")})
	r := w.start()
	held := r.read(broker.LaneMain, 2).expect("empty", "full")
	equal(w, "with no body it is unreadable", held[0].Unreadable() != nil, w.user.Kind == testbroker.JetStream)
	w.must(held[1].Unreadable())
	r.store(first(held[0]))
	w.must(r.read(broker.LaneFirst, 1).next().Unreadable())
}
