package e2e

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

var onJetStream = rig.EveryDoor.Where(func(row rig.Row) bool { return row.Kind == testbroker.JetStream })

func TestAKillAtMaxDeliverLosesNothing(t *testing.T) {
	onJetStream.Run(t, func(t *testing.T, r *rig.Rig) {
		js := r.Queue.JetStream(t)
		consumer, err := js.UpdateConsumer(t.Context(), r.Queue.Stream, jetstream.ConsumerConfig{Durable: r.Queue.Consumer, AckWait: testbroker.AckWait, MaxDeliver: 1})
		must(t, err)
		// The app holds the last messages until the sidecar is dead.
		const total, held = 100, 6
		var offers atomic.Int64
		killed := make(chan struct{})
		pod := r.Start(func(rig.Message) rig.Reply {
			if n := offers.Add(1); n > total-held && n <= total {
				<-killed
				return rig.Fail
			}
			return rig.Succeed
		})
		all := publish(t, r, "order", total)
		testbroker.Eventually(t, "every offer", func() bool { return offers.Load() >= total })
		testbroker.Eventually(t, "the other acks", func() bool { return r.Queue.Depth(t) == held })
		pod.Sidecar.Kill()
		close(killed)

		testbroker.Eventually(t, "the server to give up", func() bool {
			// A server may notice only at a pull.
			_, _ = consumer.FetchNoWait(1)
			info, err := consumer.Info(t.Context())
			return err == nil && info.NumAckPending == 0
		})
		if status := r.Status(); status.Waiting < held {
			t.Errorf("%d messages are said to wait, and %d do", status.Waiting, held)
		}
		pod.StartSidecar()
		r.AwaitSuccess(all...)
		r.AwaitCounts(rig.Counts{})
	})
}

func TestASidecarAtALeafGuardsAQueueOfTheHub(t *testing.T) {
	for _, row := range onJetStream {
		t.Run(row.Door.Name, func(t *testing.T) {
			t.Parallel()
			hub, leaf := testbroker.StartHubAndLeaf(t, "hub")
			queue := hub.NewQueue(t)
			local := leaf.Twin(t, queue)
			local.Publish(t, testbroker.Message{ID: "local"})

			r := rig.New(t, row.Door, queue)
			r.Config.Broker.URL = leaf.URL
			r.Set("--broker-domain=hub", "--receive-retry-count=0", "--max-retry-cycles=1", "--retry-cycle-delay=100ms", "--queue-disable-mode=off")
			pod := r.NewPod()
			pod.Wiring.BrokerURL, pod.Wiring.Domain = leaf.URL, "hub"
			pod.StartApp(rig.Answer("bad", rig.Fail))
			pod.StartSidecar()
			publish(t, r, "bad", 1)
			r.AwaitSuccess(publish(t, r, "good", 3)...)
			r.AwaitCounts(rig.Counts{Dead: 1})
			r.Do("disable", queue.Name)
			pod.AwaitState("disabled")
			expect(t, "attempts", r.OnlyDeadLetter().Attempts, 2)
			expect(t, "the leaf's own messages", local.Depth(t), 1)
			expect(t, "what antidote made at the leaf", onBroker(t, local), nil)
		})
	}
}

func TestALoginForOneJetStreamQueueIsRefusedAnother(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Push, testbroker.NewQueue(t, testbroker.JetStream))
	other := r.Queue.Another(t)
	limitedLogin(t, r)
	limited := r.Config.Broker.URL
	r.Config.Broker.URL = r.Queue.URL
	r.Do("prepare", other.Name)
	r.Do("enable", other.Name)
	r.Config.Broker.URL = limited
	r.Do("enable", r.Queue.Name)
	expect(t, "how many queues it sees", len(r.Statuses()), 1)
	for _, command := range []string{
		"status Q", "disable Q", "enable Q", "poison-handling Q off", "peek Q", "dlq export Q", "dlq delete Q --all --yes",
		"dlq redrive Q --all --yes", "conversation list Q", "conversation end Q a", "prepare Q", "retire Q",
	} {
		args := strings.Fields(strings.Replace(command, "Q", other.Name, 1))
		if result := r.Try(args...); result.Code == 0 || !strings.Contains(strings.ToLower(result.Stderr), "permissions violation") {
			t.Errorf("antidote %s should be refused: %+v", command, result)
		}
	}
}
