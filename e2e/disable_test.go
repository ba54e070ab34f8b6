package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
)

func TestServiceBrokerPresetDisablesEveryReplicaUntilEnabled(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--preset=service-broker")
		r.Concurrency = 1
		events := r.Subscribe()
		var app patient
		pods := []*rig.Pod{r.Start(app.handle), r.Start(app.handle)}
		bad := publish(t, r, "bad", 1)

		expectText(t, "the event's reason", events.Next("queue_disabled").Reason, "bad-0")
		for _, pod := range pods {
			pod.AwaitState("disabled")
		}
		good := publish(t, r, "good", 10)
		r.Finish(rig.Counts{Waiting: 11})
		expect(t, "the state with no replica", r.Status().State, "disabled")

		app.cured.Store(true)
		for range pods {
			r.Start(app.handle).AwaitState("disabled")
		}
		status := r.AwaitCounts(rig.Counts{Waiting: 11})
		expectText(t, "the reason", status.Reason, "bad-0")
		expect(t, "the replicas' states", replicaStates(status), []string{"disabled", "disabled"})
		r.ExpectOffers(5, bad...)
		r.ExpectOffers(0, good...)

		r.Do("enable", r.Queue.Name)
		events.Next("queue_enabled")
		r.AwaitSuccess(slices.Concat(bad, good)...)
		r.Finish(rig.Counts{})
		r.ExpectOffers(6, bad...)
		r.ExpectOffers(1, good...)
	})
}

func TestMSMQPresetFaultsAtTheEighteenthFailure(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--preset=msmq", "--retry-cycle-delay=200ms")
		r.Concurrency = 1
		var app patient
		pod := r.Start(app.handle)
		bad := publish(t, r, "bad", 1)

		pod.AwaitState("disabled")
		good := publish(t, r, "good", 3)
		status := r.AwaitCounts(rig.Counts{Waiting: 4})
		expect(t, "state", status.State, "disabled")
		expectText(t, "the reason", status.Reason, "bad-0")
		r.ExpectOffers(18, bad...)
		r.ExpectOffers(0, good...)

		app.cured.Store(true)
		r.Do("enable", r.Queue.Name)
		r.AwaitSuccess(slices.Concat(bad, good)...)
		r.Finish(rig.Counts{})
		again := r.AwaitCalls("bad-0", 19)[18]
		expect(t, "attempt and cycle of the fresh budget", []int{again.Attempt, again.Cycle}, []int{1, 0})
		if r.Calls()["good-0"][0].At.Before(again.At) {
			t.Error("the faulted message was not first in line")
		}
	})
}

func TestOperatorDisablesAndEnables(t *testing.T) {
	rig.EveryKind.Run(t, func(t *testing.T, r *rig.Rig) {
		events := r.Subscribe()
		orders := publish(t, r, "order", 5)

		// No sidecar has run yet.
		began := time.Now()
		r.Do("disable", r.Queue.Name, "--reason", "moving the database")
		disabled := events.Next("queue_disabled")
		expect(t, "the event's reason", disabled.Reason, "moving the database")
		pod := r.Start(rig.Healthy)
		pod.AwaitState("disabled")
		status := r.AwaitCounts(rig.Counts{Waiting: 5})
		expect(t, "state and reason", []string{status.State, status.Reason}, []string{"disabled", "moving the database"})
		if status.Since.Before(began) || status.Since.After(disabled.Time) {
			t.Errorf("since is %s, want from %s to %s", status.Since, began, disabled.Time)
		}
		table := r.Try("status")
		expect(t, "the exit code of status", table.Code, 3)
		expectText(t, "the table", table.Stdout, r.Queue.Name, "disabled", "moving the database")
		r.ExpectOffers(0, orders...)

		r.Do("enable", r.Queue.Name)
		events.Next("queue_enabled")
		r.AwaitSuccess(orders...)
		expectText(t, "the table", r.Do("status"), r.Queue.Name, "enabled")

		r.Do("disable", r.Queue.Name, "--reason", "again")
		pod.AwaitState("disabled")
		late := publish(t, r, "late", 2)
		r.Finish(rig.Counts{Waiting: 2})
		r.ExpectOffers(0, late...)
	})
}

func TestPoisonHandlingIsSwitchedWithNoRestart(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--queue-disable-mode=disable", "--queue-disable-after=2", "--receive-retry-count=3", "--max-retry-cycles=0")
		events := r.Subscribe()
		r.Do("poison-handling", r.Queue.Name, "off")
		events.Next("poison_handling_changed")
		pod := r.Start(rig.Answer("bad", rig.Fail))
		bad := rig.Orders("bad", 2)
		r.Queue.Publish(t, bad[0])
		events.Next("message_dead_lettered")
		r.ExpectOffers(4, bad[0])
		expect(t, "poison_handling", r.Status().PoisonHandling, false)

		r.Do("poison-handling", r.Queue.Name, "on")
		pod.Sidecar.AwaitLog(`"on":true`)
		r.Queue.Publish(t, bad[1])
		pod.AwaitState("disabled")
		expect(t, "poison_handling", r.AwaitCounts(rig.Counts{Waiting: 1, Dead: 1}).PoisonHandling, true)
	})
}
