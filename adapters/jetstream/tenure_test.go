package jetstream

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// own begins a tenure, and lists its blocked copies.
func (f *fixture) own() (t *tenure, end func()) {
	f.t.Helper()
	owned, err := f.Own(f.t.Context())
	must(f.t, err)
	end = sync.OnceFunc(owned.End)
	f.t.Cleanup(end)
	must(f.t, owned.List(f.t.Context(), func(broker.Waiting) {}))
	return owned.(*tenure), end
}

// hadAnOwner leaves a lease that has been let go.
func (f *fixture) hadAnOwner() {
	_, end := f.own()
	end()
}

// readInOrder fails the test at any disorder.
func (f *fixture) readInOrder(t *tenure, window int) *tap {
	s := &tap{t: f.t, arrived: make(chan broker.Delivery, 1000)}
	s.Source = t.Source(s, broker.InOrder{Window: window, Disorder: func(err error) { f.t.Error("disorder:", err) }})
	s.SetWindow(window)
	return s
}

// expectInOrder acks the messages from publishNumbered, which must come as these.
func (s *tap) expectInOrder(from, to int) {
	s.t.Helper()
	for i := from; i < to; i++ {
		d := s.next()
		equal(s.t, "the next message", d.Message().ID, strconv.Itoa(i))
		d.Ack()
	}
}

func (f *fixture) publishNumbered(from, to int) {
	f.t.Helper()
	var messages []testbroker.Message
	for i := from; i < to; i++ {
		messages = append(messages, testbroker.Message{ID: strconv.Itoa(i)})
	}
	f.their.Publish(f.t, messages...)
}

// strand has a client take n messages of a consumer, and say no more.
func (f *fixture) strand(name consumerName, n int) (taken []jetstream.Msg) {
	f.t.Helper()
	consumer, err := f.js.Consumer(f.t.Context(), name.stream, name.consumer)
	must(f.t, err)
	batch, err := consumer.Fetch(n)
	must(f.t, err)
	for m := range batch.Messages() {
		taken = append(taken, m)
	}
	equal(f.t, "messages taken", len(taken), n)
	return taken
}

func withAckWait(t testing.TB, wait time.Duration) *fixture {
	t.Helper()
	return prepared(t, withConsumer(t, newQueueOn(t), jetstream.ConsumerConfig{AckPolicy: jetstream.AckExplicitPolicy, AckWait: wait}), config.Storage{})
}

func awaitBreak(t testing.TB, owned *tenure, want error) {
	t.Helper()
	testbroker.Eventually(t, "the tenure to break", owned.over)
	if !errors.Is(owned.Err(), want) {
		t.Fatalf("the tenure broke as %v, want: %v", owned.Err(), want)
	}
}

// The earlier owner's window was larger, and the server would deliver its last message first.
func TestAnOwnerDoesNotWaitOutTheAckWait(t *testing.T) {
	t.Parallel()
	f := withAckWait(t, time.Hour)
	f.publishNumbered(0, 300)
	f.hadAnOwner()
	must(t, f.strand(f.user, 200)[199].Nak())
	owned, _ := f.own()
	f.readInOrder(owned, 2).expectInOrder(0, 300)
}

func TestAGapHoldsBackWhatFollowsIt(t *testing.T) {
	t.Parallel()
	f := withAckWait(t, time.Hour)
	f.publishNumbered(0, 20)
	owned, _ := f.own()
	main := f.readInOrder(owned, 1)
	held := main.next()
	f.strand(f.user, 3)
	held.Ack()
	main.expectInOrder(1, 20)
}

func TestAnOwnerReadsLittleWhileItWaitsForTheAckWait(t *testing.T) {
	t.Parallel()
	f := withAckWait(t, 4*time.Second)
	f.publishNumbered(0, 2)
	// These put the first messages out of a recall's reach.
	stream := f.info(f.their.Stream).Config
	stream.Subjects = append(stream.Subjects, "other")
	_, err := f.js.UpdateStream(t.Context(), stream)
	must(t, err)
	other := *f.their
	other.Subject = "other"
	other.Publish(t, make([]testbroker.Message, maxRecalled)...)
	f.publishNumbered(2, 100)
	f.hadAnOwner()
	f.strand(f.user, 3)

	owned, _ := f.own()
	main := f.readInOrder(owned, 2)
	first := main.next()
	equal(t, "the first message", first.Message().ID, "0")
	conn, err := f.link.current(t.Context())
	must(t, err)
	info, err := conn.consumerInfo(t.Context(), f.user)
	must(t, err)
	if info.NumAckPending > 20 {
		t.Fatalf("it has read %d messages", info.NumAckPending)
	}
	first.Ack()
	main.expectInOrder(1, 100)
}

// The lease's time passes with no goroutine having run, as in a process that was frozen.
func TestAPassedLeaseAcksNothing(t *testing.T) {
	t.Parallel()
	f := withAckWait(t, time.Hour)
	f.publishNumbered(0, 2)
	owned, end := f.own()
	held := f.readInOrder(owned, 1).next()
	owned.until.Store(new(time.Now()))
	held.Ack()
	awaitBreak(t, owned, errLeasePassed)
	end()
	owned, _ = f.own()
	f.readInOrder(owned, 1).expectInOrder(0, 2)
}

func TestADeletedLeaseIsNotTakenWhileItsHolderMayCountOnIt(t *testing.T) {
	t.Parallel()
	f := prepared(t, newQueueOn(t), config.Storage{})
	_, err := f.lease.take(t.Context())
	must(t, err)
	standby := newLease(f.queue, ownerLease, standbyPoll)
	tryBriefly := func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 2*standbyPoll)
		defer cancel()
		_, err := standby.take(ctx)
		return err
	}
	equal(t, "kept out", tryBriefly() != nil, true)
	must(t, f.forgetOwnRecords(t.Context()))
	equal(t, "kept out after the deletion", tryBriefly() != nil, true)

	_, err = f.lease.take(t.Context())
	must(t, err)
	must(t, f.lease.release(t.Context()))
	_, err = standby.take(t.Context())
	must(t, err)
	equal(t, "knows that it was let go", standby.heldAt.IsZero(), true)
}

func TestAReplicaThatStartsAfterTheLeasesDeletionWaitsForItsHolder(t *testing.T) {
	t.Parallel()
	f := withAckWait(t, time.Hour)
	f.publishNumbered(0, 1)
	owned, _ := f.own()
	f.readInOrder(owned, 1).next()
	must(t, f.forgetOwnRecords(t.Context()))
	_, err := newLease(f.queue, ownerLease, standbyPoll).take(t.Context())
	must(t, err)
	equal(t, "the last owner has stopped", owned.over(), true)
}

func TestALeaseOutlastsARenewalThatIsNotAnswered(t *testing.T) {
	t.Parallel()
	f := prepared(t, newQueueOn(t), config.Storage{})
	_, err := f.lease.take(t.Context())
	must(t, err)
	known := f.lease.sequence
	_, err = f.lease.renew(t.Context())
	must(t, err)
	f.lease.sequence = known
	_, err = f.lease.renew(t.Context())
	equal(t, "failed, and lost", []bool{err != nil, errors.Is(err, errLeaseTaken)}, []bool{true, false})
	_, err = f.lease.renew(t.Context())
	must(t, err)
}

func TestWhatBreaksATenure(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		do   func(context.Context, *fixture) error
		want error
	}{
		"a new consumer": {func(_ context.Context, f *fixture) error {
			f.their.Delete(f.t)
			f.their.Create(f.t)
			return nil
		}, errConsumerGone},
		"a deleted stream": {func(ctx context.Context, f *fixture) error {
			return f.js.DeleteStream(ctx, f.streams[roleBlocked].name)
		}, errBlockedAnew},
		"a deleted lease": {func(ctx context.Context, f *fixture) error { return f.forgetOwnRecords(ctx) }, errLeaseTaken},
		"a move of the records": {func(ctx context.Context, f *fixture) error {
			return f.Provision(ctx, func() error { return nil })
		}, errLeaseMoved},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := prepared(t, newQueueOn(t), config.Storage{})
			f.publishNumbered(0, 1)
			owned, end := f.own()
			held := f.readInOrder(owned, 2).next()
			f.keep(copyTo(broker.PlaceBlocked, "c1", nil))
			must(t, c.do(t.Context(), newFixture(t, f.their, config.Storage{})))
			awaitBreak(t, owned, c.want)
			equal(t, "alive", held.Alive(), false)
			end()
			f.own()
			f.keep(copyTo(broker.PlaceBlocked, "c2", nil))
		})
	}
}

func TestABlockedCopyIsShownAsTheConsumerWould(t *testing.T) {
	t.Parallel()
	f := prepared(t, withConsumer(t, newQueueOn(t), jetstream.ConsumerConfig{AckPolicy: jetstream.AckExplicitPolicy, HeadersOnly: true}), config.Storage{})
	owned, _ := f.own()
	f.keep(copyTo(broker.PlaceBlocked, "c1", []byte("body")))
	held, err := owned.Fetch(t.Context(), []string{"c1"})
	must(t, err)
	d, door := held[0], &listenerAccount{account: f.account}
	m := door.View(d)
	equal(t, "the view", []any{m.Subject, m.Receipt.Sequence, m.Copy, len(m.Body)}, []any{someHead.subject, someHead.sequence, true, 0})
	equal(t, "the size header", firstValue(d.Message().Headers, sizeHeader), "4")
	equal(t, "the original's body", string(d.Original().Body), "body")

	equal(t, "confirmed before its ack", door.Confirm(t.Context(), d) == nil, false)
	d.Ack()
	must(t, door.Confirm(t.Context(), d))
	equal(t, "messages in the stream", f.info(f.streams[roleBlocked].name).State.Msgs, 0)
}

func TestABlockedCopyWaitsOutAPause(t *testing.T) {
	t.Parallel()
	until := time.Now().Add(3 * time.Second)
	f := prepared(t, withConsumer(t, newQueueOn(t), jetstream.ConsumerConfig{AckPolicy: jetstream.AckExplicitPolicy, PauseUntil: &until}), config.Storage{})
	owned, _ := f.own()
	f.readInOrder(owned, 1)
	f.keep(copyTo(broker.PlaceBlocked, "c1", nil))
	_, err := owned.Fetch(t.Context(), []string{"c1"})
	must(t, err)
	// A server before 2.11 drops the setting.
	equal(t, "fetched in the pause", f.userSettings().paused(), false)
}

func TestReviewNamesWhatSpoilsOrder(t *testing.T) {
	t.Parallel()
	their := newQueueOn(t)
	findings, err := newFixture(t, their, config.Storage{}).Review(t.Context())
	must(t, err)
	equal(t, "findings", findings.Disorder, nil)
	withConsumer(t, their, jetstream.ConsumerConfig{AckPolicy: jetstream.AckExplicitPolicy, MaxDeliver: 5})
	findings, err = newFixture(t, their, config.Storage{}).Review(t.Context())
	must(t, err)
	equal(t, "the number of findings", len(findings.Disorder), 1)
	mustSay(t, errors.New(findings.Disorder[0]), "MaxDeliver 5")
}

func TestResumePutsWhatADeadReplicaHeldFirst(t *testing.T) {
	t.Parallel()
	f := withAckWait(t, time.Hour)
	f.publishNumbered(0, 10)
	must(t, f.strand(f.user, 4)[2].Nak())
	f.keep(copyTo(broker.PlaceFirst, "c1", nil), copyTo(broker.PlaceFirst, "c2", nil))
	f.strand(f.streams[roleLine].consumerOf(leafFirst), 2)
	firstInLine := func(want int) {
		t.Helper()
		n, err := f.FirstInLine(t.Context())
		must(t, err)
		equal(t, "first in line", n, want)
	}
	must(t, f.Resume(t.Context(), func() bool { return false }))
	firstInLine(0)
	must(t, f.Resume(t.Context(), func() bool { return true }))
	firstInLine(2)
	line := f.read(broker.LaneFirst, 2)
	line.next()
	line.next()
	firstInLine(0)
	f.read(broker.LaneMain, 1).expectInOrder(0, 10)
}

func TestResumeTakesNothingFromAClientAtWork(t *testing.T) {
	t.Parallel()
	f := withAckWait(t, time.Hour)
	f.publishNumbered(0, 10)
	theirs := f.strand(f.user, 4)
	must(t, f.Resume(t.Context(), func() bool { return theirs[0].DoubleAck(t.Context()) == nil }))
	f.read(broker.LaneMain, 1).expectInOrder(4, 10)
}
