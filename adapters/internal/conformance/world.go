package conformance

import (
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/zap/zaptest"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
	"github.com/antidote-mq/antidote/policy"
)

// world is one test, with the user's queue and the settings of the next replica.
type world struct {
	*testing.T
	user    *testbroker.Queue
	open    Open
	storage config.Storage
}

// on is the same test, about another queue.
func (w *world) on(user *testbroker.Queue) *world {
	other := *w
	other.user = user
	return &other
}

// ctx is for one call.
func (w *world) ctx() context.Context {
	ctx, cancel := context.WithTimeout(w.Context(), testbroker.Patience)
	w.Cleanup(cancel)
	return ctx
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) eventually(what string, done func() bool) {
	w.Helper()
	testbroker.Eventually(w, what, done)
}

func equal[T any](w *world, what string, got, want T) {
	w.Helper()
	// Bodies can be large, and are compared faster this way.
	bodies := cmp.Transformer("text", func(b []byte) string { return string(b) })
	if diff := cmp.Diff(want, got, cmp.FilterValues(func(a, b []byte) bool { return len(a)+len(b) > 0 }, bodies), cmpopts.EquateEmpty()); diff != "" {
		w.Fatalf("%s (-want +got):\n%.2000s", what, diff)
	}
}

// publish sends a message for each id, with the id as its body.
func (w *world) publish(ids ...string) {
	w.Helper()
	messages := make([]testbroker.Message, len(ids))
	for i, id := range ids {
		messages[i] = testbroker.Message{ID: id, Body: []byte(id)}
	}
	w.user.Publish(w, messages...)
}

func numbered(n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = "m" + strconv.Itoa(i)
	}
	return ids
}

// replica is what one process has of the broker and the user's queue.
type replica struct {
	broker.Broker
	broker.Queue
	w     *world
	close func()
}

// connect opens a replica that has prepared nothing.
func (w *world) connect() *replica {
	w.Helper()
	return w.connectTo(w.user.URL)
}

func (w *world) connectTo(url string) *replica {
	w.Helper()
	b, err := w.open(config.Broker{URLs: []string{url}, Prefix: w.user.Prefix}, w.storage, zaptest.NewLogger(w))
	w.must(err)
	r := &replica{Broker: b, w: w, close: sync.OnceFunc(b.Close)}
	w.Cleanup(r.close)
	r.Queue, err = b.Queue(w.user.Name)
	w.must(err)
	return r
}

// start opens a replica and prepares the queue.
func (w *world) start() *replica {
	w.Helper()
	r := w.connect()
	w.must(r.Prepare(w.ctx()))
	return r
}

// startBehind is start, through a proxy that can take the broker away.
func (w *world) startBehind() (*replica, *testbroker.Proxy) {
	w.Helper()
	proxy := testbroker.NewProxy(w, w.user.Addr())
	r := w.connectTo(w.user.Via(proxy))
	w.must(r.Prepare(w.ctx()))
	return r, proxy
}

// consume publishes the ids and takes them off the queue again, for their originals.
func (r *replica) consume(ids ...string) []broker.Delivery {
	r.w.Helper()
	r.w.publish(ids...)
	main := r.read(broker.LaneMain, len(ids))
	defer main.close()
	deliveries := main.expect(ids...)
	ack(deliveries...)
	return deliveries
}

func (r *replica) store(copies ...broker.Copy) {
	r.w.Helper()
	errs := r.Store(r.w.ctx(), copies)
	equal(r.w, "the number of results", len(errs), len(copies))
	for _, err := range errs {
		r.w.must(err)
	}
}

func (r *replica) awaitCounts(want broker.Counts) {
	r.w.Helper()
	var got broker.Counts
	var err error
	defer func() {
		if err != nil || got != want {
			r.w.Logf("the counts are %+v (%v), want %+v", got, err, want)
		}
	}()
	r.w.eventually("the counts", func() bool {
		got, err = r.Counts(r.w.ctx())
		return err == nil && got == want
	})
}

func (r *replica) letters() (letters []broker.DeadLetter) {
	r.w.Helper()
	r.w.must(r.DeadLetters(r.w.ctx(), func(letter broker.DeadLetter) error {
		letters = append(letters, letter)
		return letter.Err
	}))
	return letters
}

func (r *replica) letterIDs() []string {
	r.w.Helper()
	return each(r.letters(), func(letter broker.DeadLetter) string { return letter.ID })
}

var (
	someTime   = time.Date(2026, 3, 4, 5, 6, 7, 8, time.UTC)
	someDeath  = broker.Death{Reason: policy.Exhausted, Time: someTime, Replica: "pod-1"}
	someLedger = policy.Ledger{
		Attempts: 4, Cycle: 1, CycleAttempts: 1, Strikes: 3, Losses: 2, KnownBad: true, NotBefore: someTime, ExpiresAt: someTime,
		History: []policy.Entry{{Time: someTime, Attempt: 4, Cycle: 1, Error: "500: \"no\"\r\n\x00é", Replica: "pod-1", Charged: true}},
	}
)

func first(d broker.Delivery) broker.Copy {
	return broker.Copy{ID: strings.ToLower(rand.Text()), Place: broker.PlaceFirst, Ledger: someLedger, Original: d.Original()}
}

func retry(d broker.Delivery, delay time.Duration) broker.Copy {
	c := first(d)
	c.Place, c.Delay = broker.PlaceRetry, delay
	return c
}

func dead(d broker.Delivery) broker.Copy {
	c := first(d)
	c.Place, c.Death = broker.PlaceDead, &someDeath
	return c
}

func copyIDs(copies []broker.Copy) []string {
	return each(copies, func(c broker.Copy) string { return c.ID })
}

func each[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
