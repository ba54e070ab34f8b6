package conformance

import (
	"slices"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

var replicaTests = topic{
	"EachMessageAndRetryGoesToOne":   eachMessageAndRetryGoesToOne,
	"OneTakesOverFromAnother":        oneTakesOverFromAnother,
	"ThoseRunningAnswer":             thoseRunningAnswer,
	"CloseFlushesAnEventToListeners": closeFlushesAnEventToListeners,
}

func eachMessageAndRetryGoesToOne(w *world) {
	r, other := w.start(), w.start()
	one, two := r.read(broker.LaneMain, 5), other.read(broker.LaneMain, 5)
	ids := numbered(200)
	w.publish(ids...)
	// Neither can take them all before it settles some.
	held := append(one.take(5), two.take(5)...)
	one.onDeliver(broker.Delivery.Ack)
	two.onDeliver(broker.Delivery.Ack)
	ack(held...)

	gather := func(held []broker.Delivery) []broker.Delivery {
		w.Helper()
		w.eventually("all messages", func() bool { return len(held)+one.count()+two.count() >= len(ids) })
		r.awaitCounts(broker.Counts{})
		held = slices.Concat(held, one.take(one.count()), two.take(two.count()))
		equal(w, "deliveries", slices.Sorted(slices.Values(idsOf(held))), slices.Sorted(slices.Values(ids)))
		return held
	}
	held = gather(held)
	one, two = r.read(broker.LaneReady, 0), other.read(broker.LaneReady, 0)
	for _, ready := range []*reader{one, two} {
		ready.onDeliver(broker.Delivery.Ack)
		ready.SetWindow(5)
	}
	r.store(each(held, func(d broker.Delivery) broker.Copy { return retry(d, 200*time.Millisecond) })...)
	gather(nil)
}

func oneTakesOverFromAnother(w *world) {
	r, proxy := w.startBehind()
	w.publish("a", "b")
	r.read(broker.LaneMain, 2).expect("a", "b")
	proxy.Close()

	heir := w.start()
	held := heir.read(broker.LaneMain, 2).take(2)
	equal(w, "deliveries", slices.Sorted(slices.Values(idsOf(held))), []string{"a", "b"})
	equal(w, "redelivered", held[0].Redelivered() && held[1].Redelivered(), true)
	ack(held...)
	heir.awaitCounts(broker.Counts{})
}

func (r *replica) answer(text string) { r.Answer(func() []byte { return []byte(text) }) }

func (r *replica) awaitAnswers(want ...string) {
	r.w.Helper()
	r.w.eventually("the replicas' answers", func() bool {
		replies, err := r.Ask(r.w.ctx(), glance)
		r.w.must(err)
		return slices.Equal(slices.Sorted(slices.Values(each(replies, func(b []byte) string { return string(b) }))), want)
	})
}

func thoseRunningAnswer(w *world) {
	one, two, asker := w.connect(), w.connect(), w.connect()
	asker.awaitAnswers()
	one.answer("one")
	two.answer("two")
	asker.awaitAnswers("one", "two")
	one.awaitAnswers("one", "two")
	two.close()
	asker.awaitAnswers("one")
}

func closeFlushesAnEventToListeners(w *world) {
	r := w.start()
	w.must(r.Announce(w.ctx(), "queue_disabled", []byte("nobody listens")))
	next := w.subscribe("queue_enabled")
	w.must(r.Announce(w.ctx(), "queue_paused", []byte("another type")))
	w.must(r.Announce(w.ctx(), "queue_enabled", []byte(`{"n":1}`)))
	r.close()
	equal(w, "the event", next(), `{"n":1}`)
}

// subscribe listens for one type of event as a user's program would.
func (w *world) subscribe(eventType string) (next func() string) {
	w.Helper()
	events := w.user.Prefix + ".events"
	if w.user.Kind == testbroker.JetStream {
		conn := w.user.NATS(w)
		sub, err := conn.SubscribeSync(events + "." + eventType)
		w.must(err)
		w.must(conn.Flush())
		return func() string {
			m, err := sub.NextMsg(testbroker.Patience)
			w.must(err)
			return string(m.Data)
		}
	}
	channel := w.user.AMQP(w)
	inbox, err := channel.QueueDeclare("", false, false, true, false, nil)
	w.must(err)
	w.must(channel.QueueBind(inbox.Name, eventType, events, false, nil))
	return func() (body string) {
		w.eventually("an event", func() bool {
			d, found, err := channel.Get(inbox.Name, true)
			w.must(err)
			body = string(d.Body)
			return found
		})
		return body
	}
}
