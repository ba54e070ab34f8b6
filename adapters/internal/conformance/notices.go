package conformance

import (
	"errors"
	"slices"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

var noticeTests = topic{
	"AFloodStaysInItsLog":         aFloodStaysInItsLog,
	"OnlyAKeptNoticeIsConfirmed":  onlyAKeptNoticeIsConfirmed,
	"AReturnIsNotTakenForARepeat": aReturnIsNotTakenForARepeat,
	"WatchersGetTheRecordItself":  watchersGetTheRecordItself,
}

func aFloodStaysInItsLog(w *world) {
	r := w.connect()
	read := func(log broker.AuditLog) []string {
		w.Helper()
		entries, err := r.Entries(w.ctx(), log)
		w.must(err)
		return each(entries, func(b []byte) string { return string(b) })
	}
	equal(w, "a log that is not there", read(broker.AuditActions), nil)
	w.must(r.Append(w.ctx(), broker.AuditActions, [][]byte{[]byte("who did what")}))
	flood := numbered(broker.AuditLogSize + 50)
	for batch := range slices.Chunk(flood, 250) {
		w.must(r.Append(w.ctx(), broker.AuditMessages, each(batch, func(s string) []byte { return []byte(s) })))
	}
	equal(w, "the flooded log", slices.Sorted(slices.Values(read(broker.AuditMessages))), slices.Sorted(slices.Values(flood[50:])))
	for range 2 {
		equal(w, "the other log", read(broker.AuditActions), []string{"who did what"})
	}
}

func onlyAKeptNoticeIsConfirmed(w *world) {
	r, sender := w.connect(), w.user.Another(w)
	send := func(to string, n int) error {
		return r.Send(w.ctx(), broker.Notice{To: to, ID: "n" + strconv.Itoa(n), JSON: []byte("{}"), Headers: []broker.Field{{Name: "Why", Text: "é"}}})
	}
	w.must(send(sender.Address(), 1))
	got := sender.Take(w)
	equal(w, "notices", each(got, func(m testbroker.Message) string { return m.ID + m.Headers["Why"] + string(m.Body) }), []string{"n1é{}"})

	full, unconfirmed := w.oddAddresses()
	for to, want := range map[string]error{"nobody.is.here": broker.ErrUndeliverable, full: broker.ErrUndeliverable, unconfirmed: broker.ErrUnconfirmed} {
		if err := send(to, 2); !errors.Is(err, want) {
			w.Errorf("sending to %s: %v, want %v", to, err, want)
		}
	}
	large := broker.Notice{To: sender.Address(), ID: "n3", Headers: []broker.Field{{Name: "Why", Text: string(slices.Repeat([]byte("x"), 200<<10))}}}
	if err := r.Send(w.ctx(), large); !errors.Is(err, broker.ErrUndeliverable) {
		w.Errorf("sending headers that are too large: %v", err)
	}
	w.must(send(sender.Address(), 4))
}

// oddAddresses returns one that refuses all, and one where someone listens and nothing is stored.
func (w *world) oddAddresses() (full, unconfirmed string) {
	w.Helper()
	if w.user.Kind == testbroker.JetStream {
		js := w.user.JetStream(w)
		_, err := js.CreateStream(w.ctx(), jetstream.StreamConfig{Name: "full", MaxMsgSize: 1})
		w.must(err)
		_, err = js.Conn().Subscribe("listener", func(*nats.Msg) {})
		w.must(errors.Join(err, js.Conn().Flush()))
		return "full", "listener"
	}
	channel := w.user.AMQP(w)
	queue, err := channel.QueueDeclare("", false, false, true, false, amqp.Table{"x-max-length": int32(0), "x-overflow": "reject-publish"})
	w.must(err)
	_, err = channel.Consume("amq.rabbitmq.reply-to", "", true, false, false, false, nil)
	w.must(err)
	w.must(channel.Publish("", w.user.Name, false, false, amqp.Publishing{ReplyTo: "amq.rabbitmq.reply-to"}))
	var asked []testbroker.Message
	w.eventually("the request", func() bool { asked = w.user.Take(w); return len(asked) > 0 })
	return queue.Name, asked[0].ReplyTo
}

// The address is on the stream that the message came from, which remembers its id.
func aReturnIsNotTakenForARepeat(w *world) {
	r := w.start()
	original := r.consume("a")[0].Original()
	w.must(r.Send(w.ctx(), broker.Notice{To: w.user.Address(), ID: "back", Returned: &original}))
	equal(w, "the body", string(r.read(broker.LaneMain, 1).next().Message().Body), "a")
}

func watchersGetTheRecordItself(w *world) {
	changes := make(chan broker.Change, 8)
	r := w.start()
	r.Records().Watch(func(c broker.Change) { changes <- c })
	next := func() broker.Change {
		w.eventually("a change", func() bool { return len(changes) > 0 })
		return <-changes
	}
	equal(w, "the first change", next(), broker.Change{})
	ended := w.own(broker.KindConversation, "a")
	ended.Expires = someTime.AddDate(100, 0, 0)
	w.connect().put(ended)
	equal(w, "a put", next(), broker.Change{Record: ended})
	w.must(r.Records().Delete(w.ctx(), ended.Key))
	equal(w, "a delete", next(), broker.Change{Record: broker.Record{Key: ended.Key}, Deleted: true})
}
