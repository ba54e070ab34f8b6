package jetstream

import (
	"context"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap/zaptest"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
	"github.com/antidote-mq/antidote/policy"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%.2000s", what, diff)
	}
}

func connect(t testing.TB, c config.Broker, s config.Storage) broker.Broker {
	t.Helper()
	b, err := Open(c, s, zaptest.NewLogger(t))
	must(t, err)
	t.Cleanup(b.Close)
	return b
}

// fixture is the adapter's handle on a user's queue, with a client that looks behind it.
type fixture struct {
	*queue
	t     testing.TB
	their *testbroker.Queue
	js    jetstream.JetStream
}

func newFixture(t testing.TB, their *testbroker.Queue, s config.Storage) *fixture {
	t.Helper()
	q, err := connect(t, config.Broker{URLs: []string{their.URL}, Prefix: their.Prefix}, s).Queue(their.Name)
	must(t, err)
	return &fixture{queue: q.(*queue), t: t, their: their, js: their.JetStream(t)}
}

func prepared(t testing.TB, their *testbroker.Queue, s config.Storage) *fixture {
	t.Helper()
	f := newFixture(t, their, s)
	must(t, f.Prepare(t.Context()))
	return f
}

func newQueueOn(t testing.TB) *testbroker.Queue { return testbroker.NewQueue(t, testbroker.JetStream) }

// withConsumer replaces the user's consumer.
func withConsumer(t testing.TB, their *testbroker.Queue, c jetstream.ConsumerConfig) *testbroker.Queue {
	t.Helper()
	their.Delete(t)
	if c.Name == "" {
		c.Durable = their.Consumer
	}
	conn, err := newFixture(t, their, config.Storage{}).link.current(t.Context())
	must(t, err)
	c.Name, c.FilterSubject = their.Consumer, their.Subject
	must(t, conn.createConsumer(t.Context(), their.Stream, c))
	return their
}

func (f *fixture) info(stream string) *jetstream.StreamInfo {
	f.t.Helper()
	s, err := f.js.Stream(f.t.Context(), stream)
	must(f.t, err)
	return s.CachedInfo()
}

// plant writes to one of antidote's streams, as another version might have.
func (f *fixture) plant(r role, leaf string, payload []byte) {
	f.t.Helper()
	_, err := f.js.Publish(f.t.Context(), f.streams[r].root+leaf, payload)
	must(f.t, err)
}

func (f *fixture) keep(copies ...broker.Copy) {
	f.t.Helper()
	for _, err := range f.Store(f.t.Context(), copies) {
		must(f.t, err)
	}
}

func (f *fixture) letters() (letters []broker.DeadLetter) {
	f.t.Helper()
	must(f.t, f.DeadLetters(f.t.Context(), func(letter broker.DeadLetter) error {
		letters = append(letters, letter)
		return nil
	}))
	return letters
}

func (f *fixture) awaitCounts(want broker.Counts) {
	f.t.Helper()
	testbroker.Eventually(f.t, "the counts", func() bool {
		got, err := f.Counts(f.t.Context())
		return err == nil && got == want
	})
}

type tap struct {
	broker.Source
	t       testing.TB
	arrived chan broker.Delivery
}

func (f *fixture) read(l broker.Lane, window int) *tap {
	s := &tap{t: f.t, arrived: make(chan broker.Delivery, 1000)}
	s.Source = f.Source(l, s)
	f.t.Cleanup(s.Close)
	s.SetWindow(window)
	return s
}

func (s *tap) Deliver(d broker.Delivery) { s.arrived <- d }
func (s *tap) Trouble(err error)         { s.t.Log("trouble:", err) }

func (s *tap) next() broker.Delivery {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), testbroker.Patience)
	defer cancel()
	select {
	case d := <-s.arrived:
		return d
	case <-ctx.Done():
		s.t.Fatal("no delivery came")
		return nil
	}
}

var (
	noon     = time.Date(2026, 3, 4, 12, 0, 0, 5, time.UTC)
	someHead = head{
		stream: "ORDERS", sequence: 7, time: noon, subject: "shop.placed",
		block: []byte("NATS/1.0\r\nNats-Msg-Id: order-7\r\nTag: b\r\nTag: a\r\n\r\n"),
	}
)

var onePlacePerStream = []broker.Place{broker.PlaceFirst, broker.PlaceRetry, broker.PlaceDead}

func copyTo(p broker.Place, id string, body []byte) broker.Copy {
	c := broker.Copy{ID: id, Place: p, Ledger: policy.Ledger{Attempts: 3}, Original: broker.Original{Head: someHead.encode(), Body: body}}
	switch p {
	case broker.PlaceRetry:
		c.Delay = time.Millisecond
	case broker.PlaceDead:
		c.Death = &broker.Death{Reason: policy.Exhausted, Time: noon, Replica: "pod-1"}
	}
	return c
}
