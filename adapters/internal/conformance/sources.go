package conformance

import (
	"slices"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

var sourceTests = topic{
	"EachMessageComesOnceInOrder":    eachMessageComesOnceInOrder,
	"TheWindowBoundsWhatIsUnsettled": theWindowBoundsWhatIsUnsettled,
	"ARaisedWindowBringsMore":        aRaisedWindowBringsMore,
	"ALoweredWindowTakesHold":        aLoweredWindowTakesHold,
	"AZeroWindowStopsFetching":       aZeroWindowStopsFetching,
	"TheSinkMayCallBack":             theSinkMayCallBack,
	"StopLeavesDeliveriesSettleable": stopLeavesDeliveriesSettleable,
	"NothingArrivesAfterAPause":      nothingArrivesAfterAPause,
	"CloseGivesBackTheUnsettled":     closeGivesBackTheUnsettled,
	"WhatIsHeldIsNotRedelivered":     whatIsHeldIsNotRedelivered,
	"RejectEndsAMessage":             rejectEndsAMessage,
}

func eachMessageComesOnceInOrder(w *world) {
	ids := numbered(500)
	w.publish(ids...)
	r := w.start()
	main := r.read(broker.LaneMain, 0)
	main.onDeliver(broker.Delivery.Ack)
	main.SetWindow(32)
	for _, d := range main.expect(ids...) {
		equal(w, "redelivered", d.Redelivered(), false)
	}
	main.close()
	r.close()
	w.connect().awaitCounts(broker.Counts{})
	w.start().read(broker.LaneMain, 1).expectNothing()
}

func theWindowBoundsWhatIsUnsettled(w *world) {
	ids := numbered(10)
	w.publish(ids...)
	main := w.start().read(broker.LaneMain, 0)
	main.expectNothing()

	main.SetWindow(3)
	held := main.expect(ids[:3]...)
	main.expectNothing()

	// A quorum queue hands out more only once half of the window is free.
	ack(held[2], held[1])
	main.expect(ids[3:5]...)
	main.expectNothing()
}

func aRaisedWindowBringsMore(w *world) {
	ids := numbered(20)
	w.publish(ids...)
	main := w.start().read(broker.LaneMain, 1)
	main.expect(ids[0])
	main.SetWindow(5)
	main.expect(ids[1:5]...)
}

func aLoweredWindowTakesHold(w *world) {
	ids := numbered(40)
	w.publish(ids...)
	main := w.start().read(broker.LaneMain, 8)
	held := main.take(8)
	main.SetWindow(2)

	// What was asked for under the old window may still come.
	got := idsOf(held)
	for lowered := false; !lowered; {
		ack(held...)
		held = main.take(2)
		time.Sleep(glance)
		lowered = main.count() == 0
		held = append(held, main.take(main.count())...)
		if got = append(got, idsOf(held)...); len(got) > len(ids)-2 {
			w.Fatalf("the window still lets %d through", len(held))
		}
	}
	equal(w, "deliveries", got, ids[:len(got)])
}

func aZeroWindowStopsFetching(w *world) {
	r := w.start()
	main := r.read(broker.LaneMain, 4)
	w.publish("held")
	held := main.next()
	main.SetWindow(0)

	// Messages may slip in while the broker learns of it.
	ids := numbered(30)
	for i, id := range ids {
		w.publish(id)
		time.Sleep(glance)
		if main.count() == 0 {
			equal(w, "alive", held.Alive(), true)
			held.Ack()
			main.SetWindow(4)
			main.expect(ids[i])
			return
		}
		ack(main.expect(id)...)
	}
	w.Fatal("the source never stopped fetching")
}

func theSinkMayCallBack(w *world) {
	ids := numbered(30)
	w.publish(ids...)
	main := w.start().read(broker.LaneMain, 0)
	main.onDeliver(func(d broker.Delivery) {
		id := d.Message().ID
		main.SetWindow(0)
		d.Ack()
		main.SetWindow(1 + int(id[len(id)-1])%3)
	})
	main.SetWindow(1)
	main.expect(ids...)
}

func nothingArrivesAfterAPause(w *world) {
	r := w.start()
	ids := numbered(20)
	held, line := r.consume(ids...), r.read(broker.LaneFirst, 0)
	for i, id := range ids {
		line.SetWindow(8)
		if i > 0 {
			line.expect(ids[i-1])[0].Ack()
		}
		ctx := w.ctx()
		line.SetWindow(0)
		line.AwaitPause(ctx)
		w.must(ctx.Err())
		r.store(first(held[i]))
		waiting, err := r.FirstInLine(ctx)
		w.must(err)
		equal(w, "first in line after "+id, waiting, 1)
	}
}

func stopLeavesDeliveriesSettleable(w *world) {
	r := w.start()
	main := r.read(broker.LaneMain, 8)
	w.publish("a", "b")
	held := main.expect("a", "b")

	ctx := w.ctx()
	main.Stop(ctx)
	w.must(ctx.Err())
	main.SetWindow(16)
	w.publish("c")
	main.expectNothing()

	equal(w, "alive", held[0].Alive() && held[1].Alive(), true)
	ack(held...)
	main.close()
	equal(w, "redelivered", r.read(broker.LaneMain, 8).expect("c")[0].Redelivered(), false)
}

func closeGivesBackTheUnsettled(w *world) {
	r := w.start()
	ids := numbered(4)
	r.store(each(r.consume(ids...), first)...)
	again := each(ids, func(id string) string { return id + "-again" })
	w.publish(again...)

	for lane, ids := range map[broker.Lane][]string{broker.LaneFirst: ids, broker.LaneMain: again} {
		source := r.read(lane, 4)
		held := source.expect(ids...)
		held[1].Ack()
		source.close()
		equal(w, "alive after Close", held[0].Alive(), false)
		held[0].Ack()

		source = r.read(lane, 4)
		for _, d := range source.expect(slices.Delete(ids, 1, 2)...) {
			equal(w, "redelivered", d.Redelivered(), true)
		}
		source.expectNothing()
	}
}

func whatIsHeldIsNotRedelivered(w *world) {
	w.publish("a")
	main := w.start().read(broker.LaneMain, 1)
	held := main.next()
	main.Stop(w.ctx())

	rival := w.start().read(broker.LaneMain, 1)
	time.Sleep(testbroker.AckWait * 3 / 2)
	rival.expectNothing()
	equal(w, "alive", held.Alive(), true)
}

func rejectEndsAMessage(w *world) {
	r := w.start()
	w.publish("a", "b")
	main := r.read(broker.LaneMain, 1)
	main.expect("a")[0].Reject()
	main.expect("b")[0].Ack()
	main.close()
	r.awaitCounts(broker.Counts{})
	r.read(broker.LaneMain, 1).expectNothing()
}
