package conformance

import (
	"context"
	"errors"
	"runtime/pprof"
	"strings"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
)

var forgetTests = topic{
	"OnlyADeletedQueueIsForgotten": onlyADeletedQueueIsForgotten,
	"ADisabledQueueIsNotForgotten": aDisabledQueueIsNotForgotten,
	"ASilentBrokerConfirmsNothing": aSilentBrokerConfirmsNothing,
	"AForgottenQueueStartsAfresh":  aForgottenQueueStartsAfresh,
	"AnotherReplicaCanStillStore":  anotherReplicaCanStillStore,
	"NoGoroutineIsLeft":            noGoroutineIsLeft,
	"AHeldCopyKeepsAQueue":         aHeldCopyKeepsAQueue,
	"ATallyKeepsNoQueue":           aTallyKeepsNoQueue,
	"ARetryKeepsAQueue":            keptBy(func(d broker.Delivery) broker.Copy { return retry(d, time.Hour) }),
	"ADueRetryKeepsAQueue":         keptBy(func(d broker.Delivery) broker.Copy { return retry(d, time.Millisecond) }),
	"ACopyFirstInLineKeepsAQueue":  keptBy(first),
	"ADeadLetterKeepsAQueue":       keptBy(dead),
	"ASuspectKeepsAQueue": keptBy(func(d broker.Delivery) broker.Copy {
		c := first(d)
		c.Place = broker.PlaceSuspects
		return c
	}),
}

func (r *replica) forget() bool {
	r.w.Helper()
	gone, err := r.Forget(r.w.ctx())
	r.w.must(err)
	return gone
}

func onlyADeletedQueueIsForgotten(w *world) {
	r := w.start()
	equal(w, "a queue that exists is forgotten", r.forget(), false)
	r.consume("a")
	w.user.Delete(w)
	equal(w, "a deleted queue is forgotten", r.forget(), true)
}

// keptBy has another replica store the copy, so that the one which forgets knows of it only from the broker.
func keptBy(copyOf func(broker.Delivery) broker.Copy) func(*world) {
	return func(w *world) {
		r, other := w.start(), w.start()
		r.awaitCounts(broker.Counts{})
		other.store(copyOf(other.consume("a")[0]))
		w.user.Delete(w)
		equal(w, "forgotten", r.forget(), false)
	}
}

func aHeldCopyKeepsAQueue(w *world) {
	r, other := w.start(), w.start()
	other.store(first(other.consume("a")[0]))
	line := other.read(broker.LaneFirst, 1)
	held := line.next()
	line.SetWindow(0)
	w.user.Delete(w)
	equal(w, "forgotten", r.forget(), false)
	held.Ack()
	w.eventually("the queue to be forgotten", r.forget)
}

func aTallyKeepsNoQueue(w *world) {
	r := w.start()
	r.put(w.tally(1))
	w.user.Delete(w)
	equal(w, "forgotten", r.forget(), true)
}

func aDisabledQueueIsNotForgotten(w *world) {
	r := w.start()
	w.must(r.SetSwitch(w.ctx(), broker.SwitchDisabled, true))
	w.user.Delete(w)
	equal(w, "forgotten while disabled", r.forget(), false)
	w.must(r.SetSwitch(w.ctx(), broker.SwitchDisabled, false))
	equal(w, "forgotten once enabled", r.forget(), true)
}

func aSilentBrokerConfirmsNothing(w *world) {
	r, proxy := w.startBehind()
	w.user.Delete(w)
	proxy.Silence()
	ctx, cancel := context.WithTimeout(w.ctx(), time.Second)
	defer cancel()
	gone, err := r.Forget(ctx)
	equal(w, "forgotten, and timed out", []bool{gone, errors.Is(err, context.DeadlineExceeded)}, []bool{false, true})
	proxy.Cut()
}

func aForgottenQueueStartsAfresh(w *world) {
	r := w.start()
	main := r.read(broker.LaneMain, 0)
	w.user.Delete(w)
	equal(w, "forgotten", r.forget(), true)
	main.close()

	w.user.Create(w)
	var err error
	r.Queue, err = r.Broker.Queue(w.user.Name)
	w.must(err)
	w.must(r.Prepare(w.ctx()))
	ready := r.read(broker.LaneReady, 1)
	w.start().store(retry(r.consume("a")[0], time.Millisecond))
	ready.expect("a")
}

func anotherReplicaCanStillStore(w *world) {
	r, other := w.start(), w.start()
	d := other.consume("a")[0]
	w.user.Delete(w)
	equal(w, "forgotten", r.forget(), true)
	letter := dead(d)
	other.store(letter)
	equal(w, "dead letters", w.connect().letterIDs(), []string{letter.ID})
}

// noGoroutineIsLeft labels the goroutines that one queue starts, once another has started those that all share.
func noGoroutineIsLeft(w *world) {
	r := w.on(w.user.Another(w)).start()
	r.Records().Watch(func(broker.Change) {})
	r.consume("a")
	r.isOn(broker.SwitchDisabled)
	w.must(r.Announce(w.ctx(), "started", nil))
	running := func() bool {
		var profile strings.Builder
		w.must(pprof.Lookup("goroutine").WriteTo(&profile, 1))
		return strings.Contains(profile.String(), `"queue":"`+w.user.Name+`"`)
	}
	pprof.Do(w.ctx(), pprof.Labels("queue", w.user.Name), func(ctx context.Context) {
		var err error
		r.Queue, err = r.Broker.Queue(w.user.Name)
		w.must(err)
		w.must(r.Prepare(ctx))
		for _, lane := range []broker.Lane{broker.LaneFirst, broker.LaneMain, broker.LaneReady} {
			r.read(lane, 0)
		}
	})
	equal(w, "the queue has goroutines", running(), true)
	w.user.Delete(w)
	equal(w, "forgotten", r.forget(), true)
	pprof.Do(w.ctx(), pprof.Labels("queue", w.user.Name), func(ctx context.Context) {
		w.must(r.Records().Delete(ctx, broker.Key{Kind: broker.KindReplica, Queue: w.user.Name, Item: "signing out"}))
	})
	w.eventually("the queue's goroutines to end", func() bool { return !running() })
}
