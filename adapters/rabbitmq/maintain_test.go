package rabbitmq

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"golang.org/x/sync/errgroup"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

var testStorage config.Storage

const expires = `{"expires": 8000}`

// outliveExpiry returns when a quorum queue under the prefix, which no one uses, has expired.
func (p process) outliveExpiry() {
	p.t.Helper()
	name := p.user.Prefix + ".unused"
	_, err := p.user.AMQP(p.t).QueueDeclare(name, true, false, false, false, amqp.Table{"x-queue-type": "quorum"})
	must(p.t, err)
	p.awaitGone(name)
}

func TestNothingExpiresWhileASidecarRuns(t *testing.T) {
	t.Parallel()
	for _, kind := range []testbroker.Kind{testbroker.Classic, testbroker.Quorum} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			user := declareWith(t, kind, amqp.Table{"x-single-active-consumer": true})
			user.Publish(t, testbroker.Message{ID: "live"})
			p := start(t, user)
			p.KeepAlive(true)
			user.Node.SetCatchAll(t, user.Prefix, expires)
			user.Node.SetPolicy(t, user.Name, expires)
			letters, first := p.keep(broker.PlaceDead, "d", 3, 0), p.keep(broker.PlaceFirst, "f", 3, 0)
			p.keep(broker.PlaceRetry, "r", 1, time.Hour)
			must(t, p.Records().Put(t.Context(), p.record("a", "1")))
			must(t, p.Append(t.Context(), broker.AuditActions, [][]byte{{'x'}}))
			must(t, p.Records().Put(t.Context(), broker.Record{Key: broker.Key{Kind: broker.KindReplica, Item: "here"}, Value: []byte("1")}))
			p.outliveExpiry()
			p.outliveExpiry()

			replicas, err := p.Records().List(t.Context(), broker.EveryQueue, broker.KindReplica)
			must(t, err)
			expect(t, "the records of replicas", len(replicas), 1)
			p.awaitCounts(broker.Counts{Waiting: 4, Retrying: 1, Dead: 3})
			expectAll(t, "the dead letters", p.letters(), letters)
			expectAll(t, "the records", p.conversations(), []string{"a=1"})
			p.awaitDepth(p.shared.name(auditRole(broker.AuditActions)), 1)
			unmarked := func(d broker.Delivery) { expect(t, "redelivered", d.Redelivered(), false) }
			expectAll(t, "those first in line", p.drain(broker.LaneFirst, 3, unmarked), first)
			p.drain(broker.LaneMain, 1, unmarked)

			// Once antidote is not why it has no consumer, the queue expires as it would without.
			p.KeepAlive(false)
			p.awaitGone(user.Name)
		})
	}
}

func TestARoundOfUpkeepThatFailedIsRepeatedWhole(t *testing.T) {
	t.Parallel()
	p := connect(t, testbroker.NewQueue(t, testbroker.Classic), testStorage)
	must(t, p.Records().Put(t.Context(), broker.Record{Key: broker.Key{Kind: broker.KindReplica, Item: "here"}, Value: []byte("1")}))
	presence := p.shared.name(rolePresence)
	_, err := p.user.AMQP(t).QueueDelete(presence, false, false, false)
	must(t, err)
	p.canary.lived.Store(int64(longestGap))

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = p.shared.keepPlaces(ended)
	expect(t, "the first round failed", errors.Is(err, context.Canceled), true)
	_, err = p.shared.keepPlaces(t.Context())
	must(t, err)
	there, err := p.hasQueue(t.Context(), presence)
	must(t, err)
	expect(t, "the queue of the replicas' records is back", there, true)
}

func TestWhatExpiredWhileNoSidecarRanIsReported(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Classic)
	p := connect(t, user, testStorage)
	p.keep(broker.PlaceDead, "d", 3, 0)
	must(t, p.Records().Put(t.Context(), p.record("a", "1")))
	must(t, p.SetSwitch(t.Context(), broker.SwitchDisabled, true))
	lift := user.Node.SetCatchAll(t, user.Prefix, expires)
	gone := []string{p.name(roleDead), p.name(roleRecords)}
	p.awaitGone(gone...)
	lift()

	lost := func() []string {
		names, err := p.command().Lost(t.Context())
		must(t, err)
		return names
	}
	expectAll(t, "what is lost", lost(), gone)
	wantError(t, p.command().DeadLetters(t.Context(), func(broker.DeadLetter) error { return nil }), "was deleted")
	expect(t, "disabled", p.command().isOn(broker.SwitchDisabled), true)

	core, errs := observer.New(zap.ErrorLevel)
	sidecar := p.command()
	sidecar.log = zap.New(core)
	must(t, sidecar.Prepare(t.Context()))
	testbroker.Eventually(t, "an error for each", func() bool {
		return !slices.ContainsFunc(gone, func(name string) bool { return errs.FilterField(zap.String("deleted", name)).Len() == 0 })
	})
	p.awaitDepth(p.name(roleDead), 0)
	expectAll(t, "what is lost, once it is made again", lost(), gone)
	for _, name := range gone {
		must(t, p.Records().Delete(t.Context(), broker.Key{Kind: broker.KindLost, Queue: p.owner, Item: name}))
	}
	expectAll(t, "what is lost, once that is cleared", lost(), nil)
}

func TestRetentionThatIsSetLaterIsInForce(t *testing.T) {
	t.Parallel()
	p := start(t, testbroker.NewQueue(t, testbroker.Classic))
	all, ids := copies(broker.PlaceDead, "d", 12)
	for _, c := range all[:9] {
		c.Death.Time = time.Now().Add(-2 * time.Hour)
	}
	for _, err := range p.Store(t.Context(), all) {
		must(t, err)
	}
	must(t, connect(t, p.user, config.Storage{DeadLetterTTL: time.Hour}).Prepare(t.Context()))
	p.awaitCounts(broker.Counts{Dead: 3})
	expectAll(t, "the dead letters", p.letters(), ids[9:])
}

func TestAQueueThatNeverFailsCostsNoQueue(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Quorum)
	own := func() []string {
		return slices.DeleteFunc(user.Node.QueuesUnder(t, user.Prefix), func(name string) bool { return !strings.HasSuffix(name, user.Name) })
	}
	p := start(t, user)
	for _, lane := range []broker.Lane{broker.LaneFirst, broker.LaneReady} {
		source := p.Source(lane, make(arrivals))
		source.SetWindow(1)
		defer source.Close()
	}
	user.Publish(t, testbroker.Message{ID: "a"})
	p.drain(broker.LaneMain, 1, nil)
	p.awaitCounts(broker.Counts{})
	expect(t, "disabled", p.isOn(broker.SwitchDisabled), false)
	expectAll(t, "its queues", own(), nil)
}

func TestReplicasThatMakeAPlaceAtOnceStoreEachCopyOnce(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Classic)
	var replicas errgroup.Group
	var want []string
	for _, name := range []string{"a", "b", "c", "d"} {
		p := start(t, user)
		all, ids := copies(broker.PlaceDead, name, 40)
		want = append(want, ids...)
		replicas.Go(func() (err error) {
			// One at a time, so that some are on their way at every step of the making.
			for i := range all {
				err = errors.Join(err, p.Store(t.Context(), all[i:i+1])[0])
			}
			return err
		})
	}
	must(t, replicas.Wait())
	command := connect(t, user, testStorage)
	expectAll(t, "the dead letters", sorted(command.letters()), sorted(want))
	expect(t, "the entries of the net", command.net.size, 1)
}

func TestARefusedDeclarationIsRepeatedLessAndLessOften(t *testing.T) {
	t.Parallel()
	p := connect(t, testbroker.NewQueue(t, testbroker.Classic), testStorage)
	name, failures := p.name(roleDead), map[error]bool{}
	for began := time.Now(); time.Since(began) < 2*shortestCreationPause; time.Sleep(10 * time.Millisecond) {
		err := p.create(t.Context(), name, amqp.Table{"x-max-length": "junk"})
		wantError(t, err, "x-max-length")
		failures[err] = true
	}
	if len(failures) > 2 {
		t.Errorf("the broker was asked %d times", len(failures))
	}
}
