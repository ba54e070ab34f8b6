package jetstream

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// The cluster keeps its own leader, so a server does answer for the stream: with what it last knew.
func TestAStreamWithNoLeaderIsNotCounted(t *testing.T) {
	t.Parallel()
	nodes := testbroker.StartReplicatedNATS(t)
	f := prepared(t, nodes[0].NewQueue(t), config.Storage{Replicas: 2})
	line := f.info(f.streams[roleLine].name).Cluster
	leader, err := strconv.Atoi(line.Leader[1:])
	must(t, err)
	nodes[leader].Stop()

	their := *f.their
	their.Server = nodes[(leader+1)%len(nodes)]
	their.URL = their.Server.URL
	f = newFixture(t, &their, config.Storage{})
	conn, err := f.link.current(t.Context())
	must(t, err)
	testbroker.Eventually(t, "an answer that is not a leader's", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := conn.command(ctx, "STREAM.INFO."+f.streams[roleLine].name, nil)
		return err == nil
	})
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	if n, err := conn.countCopies(ctx, f.streams[roleLine]); err == nil || missing(err) {
		t.Errorf("counted %d copies, with the error %v", n, err)
	}
}

func TestCopiesAreCountedThoughTheirConsumerIsGone(t *testing.T) {
	t.Parallel()
	f := prepared(t, newQueueOn(t), config.Storage{})
	f.keep(copyTo(broker.PlaceFirst, "f", nil))
	must(t, f.js.DeleteConsumer(t.Context(), f.streams[roleLine].name, leafFirst))
	n, err := f.FirstInLine(t.Context())
	must(t, err)
	equal(t, "first in line", n, 1)
}

func TestAScanOfAStreamThatIsDeletedMeanwhileFails(t *testing.T) {
	t.Parallel()
	f := prepared(t, newQueueOn(t), config.Storage{})
	for i := range 2 * scanBatch {
		f.keep(copyTo(broker.PlaceDead, strconv.Itoa(i), nil))
	}
	mustSay(t, f.DeadLetters(t.Context(), func(letter broker.DeadLetter) error {
		if letter.ID == "0" {
			return f.js.DeleteStream(t.Context(), f.streams[roleDead].name)
		}
		return nil
	}), "stream not found")
}

func TestAQuestionThatNoReplicaCouldHearFails(t *testing.T) {
	t.Parallel()
	their := testbroker.StartNATS(t).NewQueue(t)
	f := newFixture(t, allowedOnly(t, their, map[string][]string{"publish": {"other"}, "subscribe": {">"}}), config.Storage{})
	_, err := f.Ask(t.Context(), time.Second)
	equal(t, "denied", denied(err), true)

	proxy := testbroker.NewProxy(t, their.Addr())
	their.URL = their.Via(proxy)
	f = newFixture(t, their, config.Storage{})
	must(t, f.Ping(t.Context()))
	proxy.Silence()
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err = f.Ask(ctx, 10*time.Millisecond)
	mustSay(t, err, "pinging NATS")
}

func TestASubscribersReplyConfirmsNoWrite(t *testing.T) {
	t.Parallel()
	f := prepared(t, newQueueOn(t), config.Storage{MaxBytes: 4 << 10})
	_, err := f.js.Conn().Subscribe(f.prefix+".>", func(m *nats.Msg) { _ = m.Respond([]byte("{}")) })
	must(t, err)
	must(t, f.js.Conn().Flush())
	f.keep(copyTo(broker.PlaceDead, "fits", noise(3<<10)))
	mustSay(t, f.Store(t.Context(), []broker.Copy{copyTo(broker.PlaceDead, "over", noise(3<<10))})[0], "maximum bytes")
}
