package rabbitmq

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/internal/conformance"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// owner is a process during a tenure.
type owner struct {
	process
	held     *tenure
	end      func()
	listed   []string // the ids of the blocked copies that it found, sorted
	disorder *atomic.Pointer[error]
}

func (p process) own() owner {
	p.t.Helper()
	o, err := p.tryOwn()
	must(p.t, err)
	return o
}

// tryOwn leaves no tenure behind if it fails.
func (p process) tryOwn() (owner, error) {
	ctx, cancel := context.WithTimeout(p.t.Context(), 5*testbroker.Patience)
	defer cancel()
	held, err := p.Own(ctx)
	if err != nil {
		return owner{}, err
	}
	o := owner{process: p, held: held.(*tenure), end: sync.OnceFunc(held.End), disorder: new(atomic.Pointer[error])}
	p.t.Cleanup(o.end)
	if err = held.List(ctx, func(w broker.Waiting) { o.listed = append(o.listed, w.ID) }); err != nil {
		o.end()
	}
	slices.Sort(o.listed)
	return o, err
}

// through is the same queue, by another way to its broker.
func through(user *testbroker.Queue, url string) *testbroker.Queue {
	other := *user
	other.URL = url
	return &other
}

func (o owner) fetch(ids ...string) []broker.Delivery {
	o.t.Helper()
	all, err := o.held.Fetch(o.t.Context(), ids)
	must(o.t, err)
	expectAll(o.t, "the bodies", mapped(all, func(d broker.Delivery) string { return string(d.Message().Body) }), ids)
	return all
}

func (o owner) remove(ids ...string) {
	o.t.Helper()
	all := o.fetch(ids...)
	for _, d := range all {
		d.Ack()
	}
	all[0].Outlet().Flush(o.t.Context())
}

func (o owner) read(window int) (broker.Source, arrivals) {
	arrived := make(arrivals, 2*window)
	source := o.held.Source(arrived, broker.InOrder{Window: window, Disorder: func(err error) { o.disorder.Store(&err) }})
	source.SetWindow(window)
	return source, arrived
}

func (o owner) awaitBreak() {
	o.t.Helper()
	testbroker.Eventually(o.t, "the tenure to break", func() bool { return o.held.Err() != nil })
}

func (a arrivals) next(t *testing.T) broker.Delivery {
	t.Helper()
	select {
	case d := <-a:
		return d
	case <-time.After(testbroker.Patience):
		t.Fatal("nothing came")
		return nil
	}
}

func eachKind(t *testing.T, test func(*testing.T, *testbroker.Queue)) {
	t.Parallel()
	for _, kind := range []testbroker.Kind{testbroker.Classic, testbroker.Quorum} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, testbroker.NewQueue(t, kind))
		})
	}
}

func TestAStrayCopyBreaksTheTenure(t *testing.T) {
	t.Parallel()
	conformance.Stray(t, testbroker.Classic, Open, func(ctx context.Context, q broker.Queue, c broker.Copy) error {
		return q.(*queue).storeAll(ctx, []broker.Copy{c})[0]
	})
}

// The window is above the size up to which RabbitMQ 3 keeps the order of a nack.
func TestALargeWindowKeepsItsOrderThroughKills(t *testing.T) {
	eachKind(t, func(t *testing.T, user *testbroker.Queue) {
		const window = 100
		_, left := copies("", "m", 4*window)
		user.Publish(t, mapped(left, func(id string) testbroker.Message { return testbroker.Message{ID: id} })...)
		for _, acked := range []int{7, 0, 20, 0} {
			proxy := testbroker.NewProxy(t, user.Addr())
			_, arrived := start(t, through(user, user.Via(proxy))).own().read(window)
			var kept []string
			for i := range window + acked {
				d := arrived.next(t)
				expect(t, "the next message", d.Message().ID, left[i])
				if i%3 == 1 && i/3 < acked {
					d.Ack()
				} else {
					kept = append(kept, left[i])
				}
			}
			left = append(kept, left[window+acked:]...)
			proxy.Close()
		}
		_, arrived := start(t, user).own().read(window)
		for _, id := range left {
			d := arrived.next(t)
			expect(t, "the next message", d.Message().ID, id)
			d.Ack()
		}
	})
}

// Each pause meets a queue that is empty and about to get a message, which can cross with a cancel.
func TestPausesAmidPublishingKeepTheOrder(t *testing.T) {
	eachKind(t, func(t *testing.T, user *testbroker.Queue) {
		const total, window = 1500, 2000
		o, ch := start(t, user).own(), user.AMQP(t)
		source, arrived := o.read(window)
		var publishing sync.WaitGroup
		defer publishing.Wait()
		publishing.Go(func() {
			for i := range total {
				_ = ch.Publish("", user.Name, false, false, amqp.Publishing{MessageId: strconv.Itoa(i)}) // A gap fails the test.
				time.Sleep(2 * time.Millisecond)
			}
		})
		for i := 0; i < total; i++ {
			d := arrived.next(t)
			expect(t, "the next message", d.Message().ID, strconv.Itoa(i))
			if d.Ack(); i%100 == 0 {
				source.SetWindow(0)
				source.AwaitPause(t.Context())
				for len(arrived) > 0 {
					i++
					d = <-arrived
					expect(t, "the next message", d.Message().ID, strconv.Itoa(i))
					d.Ack()
				}
				testbroker.Eventually(t, "the consumer to go", func() bool {
					found, err := o.inspect(t.Context(), user.Name)
					return err == nil && found.Consumers == 0
				})
				source.SetWindow(window)
			}
		}
		must(t, o.held.Err())
	})
}

func TestEndSendsABurstOfAcks(t *testing.T) {
	t.Parallel()
	const window = 400
	user := testbroker.NewQueue(t, testbroker.Quorum)
	user.Publish(t, make([]testbroker.Message, window)...)
	o := start(t, user).own()
	_, arrived := o.read(window)
	var all []broker.Delivery
	for range window {
		all = append(all, arrived.next(t))
	}
	// Acks cannot be joined behind a message that is held.
	for _, d := range slices.Concat(all[1:], o.fetch(o.keep(broker.PlaceBlocked, "b", window, 0)...)[1:]) {
		d.Ack()
	}
	o.end()
	o.awaitCounts(broker.Counts{Waiting: 1, Blocked: 1})
}

func TestACopyThatIsThereTwiceIsListedAndRemovedOnce(t *testing.T) {
	t.Parallel()
	p := start(t, testbroker.NewQueue(t, testbroker.Classic))
	all, ids := copies(broker.PlaceBlocked, "b", 3)
	must(t, cmp.Or(p.storeAll(t.Context(), slices.Concat(all, all))...))
	o := p.own()
	expectAll(t, "the listed", o.listed, ids)
	o.remove(ids[1:]...)
	o.end()
	expectAll(t, "the listed", p.own().listed, ids[:1])
}

func TestBlockedCopiesOutlastPolicies(t *testing.T) {
	t.Parallel()
	for name, policy := range map[string]string{
		"delivery-limit": `{"delivery-limit": 1}`, "message-ttl": `{"message-ttl": 100}`, "max-length": `{"max-length": 50}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			user := testbroker.NewQueue(t, testbroker.Classic)
			user.Node.SetCatchAll(t, user.Prefix, policy)
			o := start(t, user).own()
			ids := o.keep(broker.PlaceBlocked, "b", 40, 0)
			for round := range 3 {
				for range 3 {
					o.fetch(ids[:5]...)
				}
				o.remove(ids[0], ids[len(ids)-1])
				ids = ids[1 : len(ids)-1]
				o.command().awaitCounts(broker.Counts{Blocked: len(ids)})
				must(t, o.held.Err())
				o.end()
				o = start(t, user).own()
				expectAll(t, fmt.Sprint("the listed in round ", round), o.listed, sorted(ids))
			}
			o.remove(ids...)
			o.end()
			o.command().awaitCounts(broker.Counts{})
		})
	}
}

func TestBlockedCopiesNeedNoStreams(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Classic)
	o := connect(t, user, config.Storage{NoStreams: true}).own()
	ids := o.keep(broker.PlaceBlocked, "b", 3, 0)
	o.end()
	o.own().remove(ids...)
	expectAll(t, "the streams", user.Node.QueuesUnder(t, o.name(roleNet)), nil)
}

func TestHeldCopiesAreRenewedBesideFetchesAndAcks(t *testing.T) {
	t.Parallel()
	p := start(t, testbroker.NewQueue(t, testbroker.Classic))
	p.renewAfter = 50 * time.Millisecond
	o := p.own()
	ids := o.keep(broker.PlaceBlocked, "b", 300, 0)
	for _, id := range ids[1:20] {
		d := o.fetch(id)[0]
		fetched := time.Now().UnixMilli()
		testbroker.Eventually(t, "a renewal", func() bool {
			o.held.mu.Lock()
			defer o.held.mu.Unlock()
			return o.held.byID[id].since > fetched
		})
		d.Ack()
	}
	must(t, o.held.Err())
	o.end()
	expectAll(t, "the listed", p.own().listed, sorted(ids[:1], ids[20:]))
}

func TestAnOwnerThatGetsNoTokenGivesUp(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Classic)
	o := start(t, user).own()
	resume := user.Node.Stall(t, o.name(roleLease))
	o.awaitBreak()
	wantError(t, o.held.Err(), "no token")
	resume()
	o.end()
	o.own()
}

func TestADeletedLeaseIsMadeAgainAndIsNoLoss(t *testing.T) {
	t.Parallel()
	o := start(t, testbroker.NewQueue(t, testbroker.Classic)).own()
	o.keep(broker.PlaceBlocked, "b", 1, 0)
	for _, r := range []role{roleLease, roleBlocked} {
		must(t, o.deleteQueue(t.Context(), o.name(r)))
		o.awaitBreak()
		o.end()
		o = o.own()
	}
	lost, err := o.Lost(t.Context())
	must(t, err)
	expectAll(t, "the lost", lost, []string{o.name(roleBlocked)})
}

// The first owner's connection is closed later than a new owner usually waits, as the broker does with a silent one.
func TestADeletedLeaseLetsNoOnePassASilentOwner(t *testing.T) {
	eachKind(t, func(t *testing.T, user *testbroker.Queue) {
		user.Publish(t, testbroker.Message{ID: "held"}, testbroker.Message{ID: "behind"})
		silent := user.AMQP(t)
		must(t, silent.Qos(1, 0, false))
		held, err := silent.Consume(user.Name, "", false, false, false, false, nil)
		must(t, err)
		<-held
		p := start(t, user)
		p.own().end()
		must(t, p.deleteQueue(t.Context(), p.name(roleLease)))

		_, arrived := p.own().read(2)
		defer time.AfterFunc(2*handoverWait, func() { _ = silent.Close() }).Stop()
		for _, id := range []string{"held", "behind"} {
			expect(t, "the next message", arrived.next(t).Message().ID, id)
		}
	})
}

// The earlier consumer stands for that of an owner whose node has died and come back.
func TestAnOwnerIsServedBeforeAnEarlierOwnersConsumer(t *testing.T) {
	t.Parallel()
	const messages = 20
	user := testbroker.NewQueue(t, testbroker.Quorum)
	_, err := user.AMQP(t).Consume(user.Name, "", false, false, false, false, amqp.Table{"x-priority": time.Now().Add(-time.Minute).UnixMilli()})
	must(t, err)
	o := start(t, user).own()
	_, arrived := o.read(messages)
	testbroker.Eventually(t, "both consumers", func() bool {
		found, err := o.inspect(t.Context(), user.Name)
		return err == nil && found.Consumers == 2
	})
	for i := range messages {
		user.Publish(t, testbroker.Message{ID: strconv.Itoa(i)})
		expect(t, "the next message", arrived.next(t).Message().ID, strconv.Itoa(i))
	}
}

func TestPrioritiesAndOtherReadersAreFindings(t *testing.T) {
	t.Parallel()
	user := declareWith(t, testbroker.Classic, amqp.Table{"x-max-priority": int32(3)})
	p := start(t, user)
	await := func(want ...error) {
		t.Helper()
		testbroker.Await(t, func() error {
			findings, err := p.command().Review(t.Context())
			if err == nil && !slices.Equal(findings.Disorder, mapped(want, error.Error)) {
				return fmt.Errorf("the findings are %q", findings.Disorder)
			}
			return err
		})
	}
	other := user.AMQP(t)
	_, err := other.Consume(user.Name, "other", false, false, false, false, nil)
	must(t, err)
	await(errMaxPriority, errOtherReader)
	must(t, other.Cancel("other", false))

	o := p.own()
	_, arrived := o.read(1)
	user.Publish(t, testbroker.Message{ID: "a"})
	arrived.next(t)
	await(errMaxPriority)
	expect(t, "the disorder", *o.disorder.Load(), errMaxPriority)
}

func TestAQuorumQueueThatHeedsPrioritiesIsToldOf(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Quorum)
	user.PublishAMQP(t, amqp.Publishing{}, amqp.Publishing{Priority: 9})
	o := start(t, user).own()
	_, arrived := o.read(2)
	overtook := arrived.next(t).Message().Priority == 9
	arrived.next(t)
	expect(t, "a disorder is told of", o.disorder.Load() != nil, overtook)
}
