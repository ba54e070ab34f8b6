package e2e

import (
	"slices"
	"testing"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// loseTwice restarts the app twice while it holds all of the messages, and then starts the one that is given.
func loseTwice(t *testing.T, r *rig.Rig, held []testbroker.Message, then rig.Handler) *rig.Pod {
	t.Helper()
	// Any wait for a suspect would outlast the test.
	r.Set("--isolation-wait=1h")
	wait, _ := latch(t)
	pod := r.NewPod()
	pod.StartSidecar()
	for n := range 2 {
		pod.StartApp(func(rig.Message) rig.Reply {
			wait()
			return rig.Succeed
		})
		for _, m := range held {
			r.AwaitCalls(m.ID, n+1)
		}
		pod.StopApp()
	}
	pod.StartApp(then)
	return pod
}

func TestCrashesOfAFullPrefetchAreClearedInBatches(t *testing.T) {
	someRows("amqp/classic", "nats/jetstream").Run(t, func(t *testing.T, r *rig.Rig) {
		r.Concurrency = 100
		lost := publish(t, r, "lost", r.Concurrency)
		pod := loseTwice(t, r, lost, rig.Healthy)
		r.AwaitSuccess(slices.Concat(lost, publish(t, r, "later", 200))...)
		pod.AwaitMetric(0, "antidote_suspects_total")
		r.Finish(rig.Counts{})
		r.ExpectOffers(3, lost...)
	})
}

// Celery holds a task with a countdown, unacked, until it is due.
func TestCrashesOfCountdownTasksDelayNoOthers(t *testing.T) {
	someRows("amqp/quorum", "nats/jetstream").Run(t, func(t *testing.T, r *rig.Rig) {
		countdowns := publish(t, r, "countdown", 10)
		wait, due := latch(t)
		loseTwice(t, r, countdowns, func(m rig.Message) rig.Reply {
			if m.Is("countdown") {
				wait()
			}
			return rig.Succeed
		})
		for _, m := range countdowns {
			r.AwaitCalls(m.ID, 3)
		}
		r.AwaitSuccess(publish(t, r, "ordinary", 50)...)
		due()
		r.AwaitSuccess(countdowns...)
		r.Finish(rig.Counts{})
	})
}
