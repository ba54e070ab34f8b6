package testbroker

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

// Address is what a sender puts in [Message.ReplyTo] to be answered in this queue.
func (q *Queue) Address() string {
	if q.Kind == JetStream {
		return q.Subject
	}
	return q.Name
}

// Take empties the queue, and returns its messages.
func (q *Queue) Take(t testing.TB) []Message {
	t.Helper()
	if q.Kind == JetStream {
		return q.takeNATS(t)
	}
	channel, hangUp := q.Node.channel(t)
	defer hangUp()
	for taken := []Message(nil); ; {
		d, found, err := channel.Get(q.Name, true)
		if must(t, "get a message", err); !found {
			return taken
		}
		m := Message{ID: d.MessageId, Body: d.Body, ContentType: d.ContentType, ReplyTo: d.ReplyTo, Headers: map[string]string{}}
		for name, value := range d.Headers {
			m.Headers[name] = fmt.Sprint(value)
		}
		taken = append(taken, m)
	}
}

func (q *Queue) takeNATS(t testing.TB) (taken []Message) {
	t.Helper()
	js := jetStream(t, q.Server.dial(t))
	defer js.Conn().Close()
	consumer, err := js.Consumer(t.Context(), q.Stream, q.Consumer)
	must(t, "find the consumer", err)
	for range consumer.CachedInfo().NumPending {
		d, err := consumer.Next()
		must(t, "fetch a message", err)
		must(t, "ack", d.DoubleAck(t.Context()))
		h := d.Headers()
		m := Message{ID: h.Get(jetstream.MsgIDHeader), Body: d.Data(), ContentType: h.Get("Content-Type"), ReplyTo: h.Get("Reply-To"), Headers: map[string]string{}}
		for name := range h {
			m.Headers[name] = h.Get(name)
		}
		taken = append(taken, m)
	}
	return taken
}
