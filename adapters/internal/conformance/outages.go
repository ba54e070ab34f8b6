package conformance

import (
	"errors"
	"slices"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

var outageTests = topic{
	"TheBrokerMayComeLater":         theBrokerMayComeLater,
	"CallsFailRatherThanWait":       callsFailRatherThanWait,
	"ASourceResumes":                aSourceResumes,
	"AFlushedAckOutlastsItsReplica": aFlushedAckOutlastsItsReplica,
	"CutsUnderLoadLoseNothing":      cutsUnderLoadLoseNothing,
	"WatchingAndAnsweringResume":    watchingAndAnsweringResume,
	"AnInterruptedScanDoesNotPass":  anInterruptedScanDoesNotPass,
}

func (r *replica) awaitReached(reached bool) {
	r.w.Helper()
	r.w.eventually("Ping to tell", func() bool { return (r.Ping(r.w.ctx()) == nil) == reached })
}

func theBrokerMayComeLater(w *world) {
	proxy := testbroker.NewProxy(w, w.user.Addr())
	proxy.Close()
	r := w.connectTo(w.user.Via(proxy))
	equal(w, "reached", r.Ping(w.ctx()) == nil, false)
	proxy.Open()
	r.awaitReached(true)
	w.eventually("Prepare to work", func() bool { return r.Prepare(w.ctx()) == nil })
	r.consume("a")
}

// None may pass the outage off as an answer: an empty list, or a missing queue.
func callsFailRatherThanWait(w *world) {
	r, proxy := w.startBehind()
	d := r.consume("a")[0]
	main := r.read(broker.LaneMain, 1)
	proxy.Close()
	r.awaitReached(false)

	ctx, some := w.ctx(), record(broker.KindQueue, "a", 1)
	for call, err := range map[string]error{
		"Prepare":     r.Prepare(ctx),
		"Store":       r.Store(ctx, []broker.Copy{dead(d)})[0],
		"SetSwitch":   r.SetSwitch(ctx, broker.SwitchDisabled, true),
		"Switch":      errorOf(r.Switch(ctx, broker.SwitchDisabled)),
		"FirstInLine": errorOf(r.FirstInLine(ctx)),
		"Counts":      errorOf(r.Counts(ctx)),
		"DeadLetters": r.DeadLetters(ctx, func(broker.DeadLetter) error { return nil }),
		"Put":         r.Records().Put(ctx, some),
		"Delete":      r.Records().Delete(ctx, some.Key),
		"List":        errorOf(r.Records().List(ctx, broker.EveryQueue, some.Kind)),
		"Announce":    r.Announce(ctx, "queue_paused", nil),
		"Ask":         errorOf(r.Ask(ctx, glance)),
	} {
		if err == nil || errors.Is(err, broker.ErrNoQueue) || errors.Is(err, broker.ErrUnguardable) {
			w.Errorf("with the broker away, %s returned: %v", call, err)
		}
	}
	main.Stop(ctx)
	main.close()
	r.close()
	w.must(ctx.Err())
}

func errorOf[T any](_ T, err error) error { return err }

func aSourceResumes(w *world) {
	r, proxy := w.startBehind()
	main := r.read(broker.LaneMain, 4)
	w.publish("held")
	held := main.next()

	proxy.Close()
	w.eventually("the source to report trouble", func() bool { return main.lastTrouble() != nil })
	w.publish("meanwhile")
	proxy.Open()
	w.eventually("the trouble to end", func() bool { return main.lastTrouble() == nil })

	// A delivery either can still be settled, or comes again.
	if held.Alive() {
		main.expect("meanwhile")
	} else {
		again := main.expect("held", "meanwhile")[0]
		equal(w, "redelivered", again.Redelivered(), true)
		again.Ack()
	}
	// Either way, this ack is not taken for another message's.
	held.Ack()
	main.close()
	after := w.start().read(broker.LaneMain, 4)
	after.expect("meanwhile")
	after.expectNothing()
}

// The window changes meanwhile, as a source may then hold settlements back.
func aFlushedAckOutlastsItsReplica(w *world) {
	for _, id := range numbered(5) {
		r, proxy := w.startBehind()
		main := r.read(broker.LaneMain, 4)
		w.publish(id)
		d := main.expect(id)[0]
		main.SetWindow(8)
		d.Ack()
		d.Outlet().Flush(w.ctx())
		proxy.Close()
		main.close()
	}
	w.start().awaitCounts(broker.Counts{})
}

// Every message is moved to a delay and then to the dead letters, as a guard would do it.
func cutsUnderLoadLoseNothing(w *world) {
	const cuts, between = 3, 90
	r, proxy := w.startBehind()
	ids := numbered(150)
	w.publish(ids...)
	main := r.read(broker.LaneMain, 16)
	ready := r.Source(broker.LaneReady, main)
	defer ready.Close()
	ready.SetWindow(16)

	buried := map[string]bool{}
	for moved, cut := 0, 0; len(buried) < len(ids); {
		held := main.take(max(main.count(), 1))
		copies := each(held, func(d broker.Delivery) broker.Copy {
			if _, isCopy := d.Ledger(); isCopy {
				return dead(d)
			}
			return retry(d, 20*time.Millisecond)
		})
		if moved += len(held); cut < cuts && moved > (cut+1)*between {
			cut++
			time.AfterFunc(time.Millisecond, proxy.Cut)
		}
		w.eventually("the copies to be confirmed", func() bool { return errors.Join(r.Store(w.ctx(), copies)...) == nil })
		for i, d := range held {
			if d.Ack(); copies[i].Place == broker.PlaceDead {
				buried[d.Message().ID] = true
			}
		}
	}
	found := each(w.connect().letters(), func(letter broker.DeadLetter) string { return letter.Message.ID })
	equal(w, "dead letters", slices.Compact(slices.Sorted(slices.Values(found))), slices.Sorted(slices.Values(ids)))
}

func watchingAndAnsweringResume(w *world) {
	r, proxy := w.startBehind()
	other := w.connect()
	await := r.watch()
	r.answer("here")
	other.awaitAnswers("here")

	proxy.Close()
	other.awaitAnswers()
	proxy.Open()
	await(broker.Key{})
	some := w.own(broker.KindDisabled, "a")
	other.put(some)
	await(some.Key)
	other.awaitAnswers("here")
}

// A scan that misses letters must say so, and leave them all.
func anInterruptedScanDoesNotPass(w *world) {
	r, proxy := w.startBehind()
	ids := r.bury(400)
	visits := 0
	err := r.DeadLetters(w.ctx(), func(broker.DeadLetter) error {
		if visits++; visits == 1 {
			proxy.Close()
		}
		return nil
	})
	if err == nil && visits < len(ids) {
		w.Fatalf("the scan passed after %d of %d letters", visits, len(ids))
	}
	equal(w, "dead letters", w.connect().letterIDs(), ids)
}
