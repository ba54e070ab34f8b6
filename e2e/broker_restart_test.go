package e2e

import (
	"errors"
	"slices"
	"testing"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestStateAndCopiesSurviveARestartOfTheBroker(t *testing.T) {
	t.Parallel()
	t.Run("rabbitmq", func(t *testing.T) {
		t.Parallel()
		node := testbroker.PrivateRabbit(t)
		survivesRestart(t, node.NewQueue(t, testbroker.Quorum), node.Restart)
	})
	t.Run("jetstream", func(t *testing.T) {
		t.Parallel()
		queue := testbroker.NewQueue(t, testbroker.JetStream)
		survivesRestart(t, queue, queue.Server.Restart)
	})
}

func survivesRestart(t *testing.T, queue *testbroker.Queue, restart func(testing.TB)) {
	r := rig.New(t, rig.Push, queue)
	r.Set("--receive-retry-count=0", "--retry-cycle-delay=1h")
	pod := r.Start(rig.Replies(map[string]rig.Reply{"bad": rig.Fail, "rejected": rig.Reject}))
	bad, rejected := publish(t, r, "bad", 1), publish(t, r, "rejected", 1)
	r.AwaitCounts(rig.Counts{Retrying: 1, Dead: 1})
	r.Do("disable", queue.Name, "--reason=an upgrade")
	pod.AwaitState("disabled")
	good := publish(t, r, "good", 5)

	restart(t)
	// A broker takes connections before all its queues are back, and status refuses to guess.
	testbroker.Await(t, func() error {
		if result := r.Try("status", "--json", queue.Name); result.Stdout == "" {
			return errors.New(result.Stderr)
		}
		return nil
	})
	status := r.AwaitCounts(rig.Counts{Waiting: 5, Retrying: 1, Dead: 1})
	expect(t, "state and reason", []string{status.State, status.Reason}, []string{"disabled", "an upgrade"})
	r.ExpectOffers(0, good...)

	r.Do("enable", queue.Name)
	r.AwaitSuccess(good...)
	r.Finish(rig.Counts{Retrying: 1, Dead: 1})
	r.ExpectOffers(1, slices.Concat(bad, rejected, good)...)
	expectDead(t, r, rejected...)
}
