package jetstream

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// withStream replaces the user's stream, and its consumer.
func withStream(t *testing.T, their *testbroker.Queue, tune func(*jetstream.StreamConfig), c jetstream.ConsumerConfig) *testbroker.Queue {
	t.Helper()
	js := their.JetStream(t)
	stream, err := js.Stream(t.Context(), their.Stream)
	must(t, err)
	settings := stream.CachedInfo().Config
	tune(&settings)
	must(t, js.DeleteStream(t.Context(), their.Stream))
	_, err = js.CreateStream(t.Context(), settings)
	must(t, err)
	c.Durable = their.Consumer
	_, err = js.CreateConsumer(t.Context(), their.Stream, c)
	must(t, err)
	return their
}

func numbered(from, to int) (messages []testbroker.Message) {
	for n := from; n < to; n++ {
		messages = append(messages, testbroker.Message{ID: fmt.Sprintf("m%02d", n), Body: []byte(strconv.Itoa(n))})
	}
	return messages
}

// doomed is a replica that can be killed, and then says nothing more to the server.
func doomed(t *testing.T, their *testbroker.Queue, window int) (f *fixture, main *tap, kill func()) {
	t.Helper()
	proxy := testbroker.NewProxy(t, their.Addr())
	behind := *their
	behind.URL = their.Via(proxy)
	f = prepared(t, &behind, config.Storage{})
	main = f.read(broker.LaneMain, window)
	return f, main, func() { proxy.Close(); main.Close() }
}

func (f *fixture) awaitConsumer(what string, done func(*jetstream.ConsumerInfo) bool) {
	f.t.Helper()
	testbroker.Eventually(f.t, what, func() bool {
		c, err := f.js.Consumer(f.t.Context(), f.their.Stream, f.their.Consumer)
		return err == nil && done(c.CachedInfo())
	})
}

// awaitGivingUp pulls, as a server may notice only then that a message has had its deliveries.
func (f *fixture) awaitGivingUp() {
	f.t.Helper()
	direct, err := f.js.Consumer(f.t.Context(), f.their.Stream, f.their.Consumer)
	must(f.t, err)
	f.awaitConsumer("the server to give up", func(c *jetstream.ConsumerInfo) bool {
		_, err := direct.Next(jetstream.FetchMaxWait(100 * time.Millisecond))
		mustSay(f.t, err, "timeout")
		return c.NumAckPending == 0
	})
}

func (f *fixture) awaitCheckpoint(sequence uint64) {
	f.t.Helper()
	testbroker.Eventually(f.t, "the checkpoint", func() bool {
		all, err := f.checkpoints(f.t.Context())
		must(f.t, err)
		for _, c := range all {
			if c.Floor >= sequence || c.Settled.firstGap(sequence) != sequence {
				return true
			}
		}
		return false
	})
}

// rescued takes so many messages from ready, and checks that then none is left.
func (f *fixture) rescued(n int) (ids []string) {
	f.t.Helper()
	ready := f.read(broker.LaneReady, n)
	for range n {
		d := ready.next()
		equal(f.t, "redelivered", d.Redelivered(), true)
		ids = append(ids, d.Message().ID+" "+string(d.Message().Body))
		d.Ack()
	}
	f.awaitCounts(broker.Counts{})
	return slices.Sorted(slices.Values(ids))
}

func TestWhatAKilledReplicaHeldAtMaxDeliverComesBack(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.WorkQueuePolicy, jetstream.InterestPolicy} {
		for _, limit := range []int{1, 2} {
			t.Run(fmt.Sprint(retention, limit), func(t *testing.T) {
				t.Parallel()
				their := withStream(t, newQueueOn(t), func(s *jetstream.StreamConfig) { s.Retention = retention },
					jetstream.ConsumerConfig{MaxDeliver: limit, AckWait: testbroker.AckWait})
				their.Publish(t, numbered(0, 10)...)
				f, main, kill := doomed(t, their, 10)
				for n := range 10 {
					if d := main.next(); n != 2 && n != 3 && n != 7 {
						d.Ack()
					}
				}
				f.awaitCheckpoint(10)
				kill()
				for range limit - 1 {
					_, main, kill = doomed(t, their, 10)
					for range 3 {
						main.next()
					}
					kill()
				}

				heir := prepared(t, their, config.Storage{})
				heir.awaitGivingUp()
				heir.awaitCounts(broker.Counts{Waiting: 3})
				_, err := heir.Retire(t.Context())
				equal(t, "retiring is refused", errors.Is(err, broker.ErrInUse), true)

				heir.read(broker.LaneMain, 10)
				equal(t, "messages", heir.rescued(3), []string{"m02 2", "m03 3", "m07 7"})
				heir.awaitConsumer("the server's count to fall", func(c *jetstream.ConsumerInfo) bool { return c.NumRedelivered == 0 })
				if retention != jetstream.LimitsPolicy {
					testbroker.Eventually(t, "the stream to empty", func() bool { return heir.info(their.Stream).State.Msgs == 0 })
				}
			})
		}
	}
}

// The other replica goes on meanwhile, the consumer has a filter, and the server had given up on a message before antidote came.
func TestOnlyWhatWasLostAtMaxDeliverComesBack(t *testing.T) {
	t.Parallel()
	their := newQueueOn(t)
	withStream(t, their, func(s *jetstream.StreamConfig) { s.Subjects = append(s.Subjects, "other") },
		jetstream.ConsumerConfig{MaxDeliver: 1, AckWait: testbroker.AckWait, FilterSubjects: []string{their.Subject, "unused"}})
	peer := prepared(t, their, config.Storage{})
	their.Publish(t, numbered(0, 1)...)
	direct, err := peer.js.Consumer(t.Context(), their.Stream, their.Consumer)
	must(t, err)
	_, err = direct.Next()
	must(t, err)
	peer.awaitGivingUp()
	peer.awaitCounts(broker.Counts{})

	_, main, kill := doomed(t, their, 2)
	for _, m := range numbered(1, 3) {
		_, err := peer.js.Publish(t.Context(), "other", nil)
		must(t, err)
		their.Publish(t, m)
		main.next()
	}
	working := peer.read(broker.LaneMain, 4)
	kill()
	their.Publish(t, numbered(3, 30)...)
	for range 27 {
		working.next().Ack()
	}
	equal(t, "messages", peer.rescued(2), []string{"m01 1", "m02 2"})
}

// Another client shares the consumer: beside a replica, and after that has stopped with a message in hand.
func TestWhatOtherClientsHandleAtMaxDeliverDoesNotComeBack(t *testing.T) {
	t.Parallel()
	f := prepared(t, withConsumer(t, newQueueOn(t), jetstream.ConsumerConfig{MaxDeliver: 1, AckWait: testbroker.AckWait}), config.Storage{})
	direct, err := f.js.Consumer(t.Context(), f.their.Stream, f.their.Consumer)
	must(t, err)
	handle := func(messages []testbroker.Message) {
		f.their.Publish(t, messages...)
		for range messages {
			m, err := direct.Next()
			must(t, err)
			must(t, m.DoubleAck(t.Context()))
		}
	}
	f.their.Publish(t, numbered(0, 1)...)
	main := f.read(broker.LaneMain, 1)
	main.next()
	handle(numbered(1, 5))
	f.awaitCheckpoint(5)
	main.Close()
	handle(numbered(5, 9))

	main = f.read(broker.LaneMain, 1)
	equal(t, "messages", f.rescued(1), []string{"m00 0"})
	main.Close()
	left, err := f.checkpoints(t.Context())
	must(t, err)
	equal(t, "the checkpoints that a clean stop leaves", left, nil)
}

func TestWithNoFaultNothingComesBackAtMaxDeliver(t *testing.T) {
	t.Parallel()
	const each = 500
	their := withConsumer(t, newQueueOn(t), jetstream.ConsumerConfig{MaxDeliver: 1})
	f := prepared(t, their, config.Storage{})
	replicas := []*tap{f.read(broker.LaneMain, 16), prepared(t, their, config.Storage{}).read(broker.LaneMain, 16)}
	their.Publish(t, numbered(0, 2*each)...)
	for range 2 * each {
		select {
		case d := <-replicas[0].arrived:
			d.Ack()
		case d := <-replicas[1].arrived:
			d.Ack()
		case <-time.After(testbroker.Patience):
			t.Fatal("no delivery came")
		}
	}
	testbroker.Eventually(t, "both floors to reach the end", func() bool {
		all, err := f.checkpoints(t.Context())
		must(t, err)
		maps.DeleteFunc(all, func(_ string, c checkpoint) bool { return c.Floor != 2*each })
		return len(all) == len(replicas)
	})
	equal(t, "copies", f.info(f.streams[roleLine].name).State.LastSeq, 0)
}

func TestWhatReachedMaxDeliverComesBackAfterTheServerRestartsOrTheLimitIsLifted(t *testing.T) {
	t.Parallel()
	for name, meanwhile := range map[string]func(*fixture){
		"restart": func(f *fixture) { f.their.Server.Restart(f.t) },
		"lifted": func(f *fixture) {
			_, err := f.js.UpdateConsumer(f.t.Context(), f.their.Stream,
				jetstream.ConsumerConfig{Durable: f.their.Consumer, FilterSubject: f.their.Subject, AckWait: testbroker.AckWait})
			must(f.t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			their := withConsumer(t, testbroker.StartNATS(t).NewQueue(t), jetstream.ConsumerConfig{MaxDeliver: 1, AckWait: testbroker.AckWait})
			their.Publish(t, numbered(0, 1)...)
			_, main, kill := doomed(t, their, 1)
			main.next()
			kill()
			f := newFixture(t, their, config.Storage{})
			f.awaitGivingUp()
			meanwhile(f)

			heir := prepared(t, their, config.Storage{})
			heir.read(broker.LaneMain, 1)
			equal(t, "messages", heir.rescued(1), []string{"m00 0"})
		})
	}
}

func TestSpansMergeAndShowTheirGaps(t *testing.T) {
	s := spans{{9, 9}, {1, 4}, {12, 20}, {5, 6}, {13, 14}}.above(2)
	equal(t, "spans", s, spans{{3, 6}, {9, 9}, {12, 20}})
	for from, want := range map[uint64]uint64{1: 1, 3: 7, 7: 7, 9: 10, 20: 21, 30: 30} {
		equal(t, fmt.Sprint("the first gap from ", from), s.firstGap(from), want)
	}
}

func TestACheckpointIsStoredAsBefore(t *testing.T) {
	c := checkpoint{Consumer: noon, Floor: 7, Settled: spans{{9, 12}}, Written: noon.Add(time.Hour), Until: new(uint64(13))}
	value, err := json.Marshal(c)
	must(t, err)
	matchGolden(t, "checkpoint.v1", string(value)+"\n")
}

func TestWhatWasGivenUpStillCountsOnceMaxDeliverIsLifted(t *testing.T) {
	t.Parallel()
	limited := jetstream.ConsumerConfig{MaxDeliver: 1, AckWait: testbroker.AckWait}
	their := withStream(t, newQueueOn(t), func(s *jetstream.StreamConfig) { s.Retention = jetstream.WorkQueuePolicy }, limited)
	their.Publish(t, numbered(0, 2)...)
	_, main, kill := doomed(t, their, 2)
	main.next()
	main.next()
	kill()
	heir := prepared(t, their, config.Storage{})
	heir.awaitGivingUp()
	limited.Durable, limited.MaxDeliver = their.Consumer, -1
	_, err := heir.js.UpdateConsumer(t.Context(), their.Stream, limited)
	must(t, err)

	heir.awaitCounts(broker.Counts{Waiting: 2})
	_, err = heir.Retire(t.Context())
	mustSay(t, err, "MaxDeliver")
}

func TestNoSupersededMessageIsBroughtBack(t *testing.T) {
	t.Parallel()
	their := withStream(t, newQueueOn(t), func(s *jetstream.StreamConfig) { s.Subjects = []string{"price.*"} }, jetstream.ConsumerConfig{})
	for i, subject := range []string{"price.a", "price.b", "price.b", "price.b"} {
		to := *their
		to.Subject = subject
		to.Publish(t, numbered(i, i+1)...)
	}
	their.Delete(t)
	_, err := their.JetStream(t).CreateConsumer(t.Context(), their.Stream, jetstream.ConsumerConfig{
		Durable: their.Consumer, MaxDeliver: 1, AckWait: testbroker.AckWait,
		DeliverPolicy: jetstream.DeliverLastPerSubjectPolicy, FilterSubject: "price.*",
	})
	must(t, err)
	_, main, kill := doomed(t, their, 4)
	main.next()
	main.next()
	kill()

	heir := prepared(t, their, config.Storage{})
	heir.awaitGivingUp()
	heir.read(broker.LaneMain, 1)
	equal(t, "what is brought back", heir.rescued(2), []string{"m00 0", "m03 3"})
}
