package jetstream

import (
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

const clusterSize = testbroker.NATSReplicas

func startCluster(t *testing.T) *testbroker.Queue {
	return testbroker.StartReplicatedNATS(t)[0].NewQueue(t)
}

// A cluster notes a write's id before it knows whether there is room. Were the
// id kept, the next try would be confirmed as a repeat, and the message lost.
func TestOnAClusterWhatIsConfirmedIsKept(t *testing.T) {
	t.Parallel()
	their := startCluster(t)
	f := newFixture(t, their, config.Storage{MaxBytes: 16 << 10})
	testbroker.Eventually(t, "Prepare to work", func() bool { return f.Prepare(t.Context()) == nil })
	for _, name := range []string{f.streams[roleRetry].name, f.streams[roleLine].name, f.streams[roleDead].name, f.records.bucket.name} {
		equal(t, "replicas of "+name, f.info(name).Config.Replicas, clusterSize)
	}

	const offered = 20
	confirmed := map[broker.Place]int{}
	for _, p := range onePlacePerStream {
		var copies []broker.Copy
		for i := range offered {
			copies = append(copies, copyTo(p, strconv.Itoa(i), noise(2<<10)))
		}
		f.Store(t.Context(), copies)
		for _, err := range f.Store(t.Context(), copies) {
			if err == nil {
				confirmed[p]++
			}
		}
		if confirmed[p] == 0 || confirmed[p] == offered {
			t.Fatalf("%s confirmed %d of %d copies, which are too many to fit", p, confirmed[p], offered)
		}
	}
	want := broker.Counts{Waiting: confirmed[broker.PlaceFirst], Retrying: confirmed[broker.PlaceRetry], Dead: confirmed[broker.PlaceDead]}
	f.awaitCounts(want)
	// What was refused goes in as soon as there is room, under the same id.
	must(t, newFixture(t, their, config.Storage{MaxBytes: 1 << 20}).Prepare(t.Context()))
	for _, p := range onePlacePerStream {
		last := []broker.Copy{copyTo(p, strconv.Itoa(offered-1), noise(2<<10))}
		testbroker.Eventually(t, "a refused copy to be stored", func() bool { return f.Store(t.Context(), last)[0] == nil })
	}
	want = broker.Counts{Waiting: want.Waiting + 1, Retrying: want.Retrying + 1, Dead: want.Dead + 1}
	f.awaitCounts(want)
	// Each reading has a new consumer, on any node, and its first pull races the news of it.
	for range 100 {
		equal(t, "dead letters", len(f.letters()), want.Dead)
	}
}

func TestOnAClusterOnlyItsStreamConfirmsANotice(t *testing.T) {
	t.Parallel()
	f := newFixture(t, startCluster(t), config.Storage{})
	settings := jetstream.StreamConfig{Name: "full", Replicas: clusterSize, Retention: jetstream.WorkQueuePolicy, Discard: jetstream.DiscardNew, MaxMsgs: 1}
	full, err := f.js.CreateStream(t.Context(), settings)
	must(t, err)
	testbroker.Eventually(t, "the stream to fill", func() bool { _, err := f.js.Publish(t.Context(), "full", nil); return err == nil })
	_, err = f.js.Conn().Subscribe("full", func(m *nats.Msg) { _ = m.Respond([]byte("heard")) })
	must(t, errors.Join(err, f.js.Conn().Flush()))

	notice := broker.Notice{To: "full", ID: "n", JSON: []byte("{}")}
	for range 2 {
		equal(t, "undeliverable", errors.Is(f.Send(t.Context(), notice), broker.ErrUndeliverable), true)
	}
	must(t, full.Purge(t.Context()))
	testbroker.Eventually(t, "the notice to be confirmed", func() bool { return f.Send(t.Context(), notice) == nil })
	kept, err := full.GetLastMsgForSubject(t.Context(), "full")
	must(t, err)
	equal(t, "the notice", string(kept.Data), "{}")
}

// The server has forgotten the first id by then, and checks the subject that the stream stores, not the one written to.
func TestOnAClusterALetterThatIsWrittenAgainMuchLaterIsKeptOnce(t *testing.T) {
	t.Parallel()
	f := prepared(t, startCluster(t), config.Storage{})
	conn, err := f.link.current(t.Context())
	must(t, err)
	for _, id := range []string{"first", "second"} {
		testbroker.Eventually(t, "the write", func() bool {
			sequence, err := conn.send(t.Context(), write{stream: f.streams[roleDead], leaf: leafLetter + ".a", id: id, unique: true})()
			return err == nil && sequence == 1
		})
	}
	f.awaitCounts(broker.Counts{Dead: 1})
}

// Messages may be repeated, and a tenure may break.
func TestOnAClusterOrderOutlastsTheLossOfALeader(t *testing.T) {
	t.Parallel()
	const messages = 900
	nodes := testbroker.StartReplicatedNATS(t)
	their := nodes[0].NewQueue(t)
	f := newFixture(t, their, config.Storage{})
	f.publishNumbered(0, messages)
	consumer, err := f.js.Consumer(t.Context(), their.Stream, their.Consumer)
	must(t, err)
	leader := slices.IndexFunc(nodes, func(s *testbroker.NATSServer) bool {
		return s.Connect(t).ConnectedServerName() == consumer.CachedInfo().Cluster.Leader
	})
	q, err := connect(t, config.Broker{URLs: []string{nodes[0].URL, nodes[1].URL, nodes[2].URL}, Prefix: their.Prefix}, config.Storage{}).Queue(their.Name)
	must(t, err)
	f.queue = q.(*queue)
	testbroker.Eventually(t, "Prepare to work", func() bool { return f.Prepare(t.Context()) == nil })

	next := 0
	testbroker.Await(t, func() error {
		owned, err := f.Own(t.Context())
		if err != nil {
			return err
		}
		defer owned.End()
		for main := f.readInOrder(owned.(*tenure), 64); next < messages; {
			select {
			case d := <-main.arrived:
				switch n, _ := strconv.Atoi(d.Message().ID); {
				case n > next:
					t.Fatalf("%d came before %d", n, next)
				case n == next:
					if next++; next == messages/3 {
						nodes[leader].Stop()
					}
				}
				d.Ack()
			case <-owned.Broken():
				return owned.Err()
			case <-time.After(testbroker.Patience):
				t.Fatalf("%d does not come", next)
			}
		}
		return nil
	})
}
