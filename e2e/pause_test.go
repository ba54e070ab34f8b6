package e2e

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
)

// patient is an app that fails everything until it is cured.
type patient struct{ cured atomic.Bool }

func (p *patient) handle(rig.Message) rig.Reply {
	if p.cured.Load() {
		return rig.Succeed
	}
	return rig.Fail
}

func TestOutagePausesTheQueueAndCostsNoMessage(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		// Without a pause, this budget would be spent in a third of the outage.
		const outage = 10 * time.Second
		r.Set("--retry-cycle-delay=1s", "--queue-disable-probe-interval=1s")
		events := r.Subscribe()
		var app patient
		r.Start(app.handle)
		orders := publish(t, r, "order", 1000)

		paused := events.Next("queue_paused")
		status := r.Status()
		expect(t, "state", status.State, "paused")
		expectText(t, "the reason", status.Reason, "5 different messages")
		time.Sleep(time.Until(paused.Time.Add(outage)))
		app.cured.Store(true)

		events.Next("queue_resumed")
		r.AwaitSuccess(orders...)
		expect(t, "state", r.Status().State, "enabled")
		r.Finish(rig.Counts{})
		for id, calls := range r.Calls() {
			if first := slices.IndexFunc(calls, func(c rig.Call) bool { return c.Outcome == rig.Success }); first != len(calls)-1 {
				t.Errorf("%s was offered again after it succeeded", id)
			}
		}
	})
}

func TestOutagePausesAgain(t *testing.T) {
	t.Parallel()
	for name, interrupt := range map[string]func(*rig.Rig, *rig.Pod, *atomic.Bool){
		"after a restart": func(_ *rig.Rig, pod *rig.Pod, _ *atomic.Bool) {
			pod.Sidecar.Terminate()
			pod.Sidecar.AwaitCleanExit()
			pod.StartSidecar()
		},
		"after one success": func(_ *rig.Rig, _ *rig.Pod, lucky *atomic.Bool) { lucky.Store(true) },
	} {
		t.Run(name, func(t *testing.T) {
			rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
				r.Set("--retry-cycle-delay=500ms", "--queue-disable-probe-interval=100ms")
				var app patient
				var lucky atomic.Bool
				orders := publish(t, r, "order", 40)
				pod := r.Start(func(m rig.Message) rig.Reply {
					if lucky.CompareAndSwap(true, false) {
						return rig.Succeed
					}
					return app.handle(m)
				})
				pod.AwaitState("paused")
				for _, m := range orders {
					r.AwaitCalls(m.ID, 2)
				}

				events := r.Subscribe()
				interrupt(r, pod, &lucky)
				if name == "after one success" {
					events.Next("queue_resumed")
				}
				events.Next("queue_paused")
				app.cured.Store(true)
				r.AwaitSuccess(orders...)
				r.Finish(rig.Counts{})
			})
		})
	}
}

func TestRetriesOfKnownPoisonPauseNothing(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--receive-retry-count=1", "--max-retry-cycles=2", "--retry-cycle-delay=1s", "--queue-disable-probe-interval=1h")
		r.Concurrency = 1
		bad, good := rig.Orders("bad", 12), rig.Orders("good", 4)
		for i := range good {
			r.Queue.Publish(t, slices.Concat(bad[3*i:3*i+3], good[i:i+1])...)
		}
		r.Start(rig.Answer("bad", rig.Fail))
		r.Finish(rig.Counts{Dead: len(bad)})
		r.ExpectOffers(6, bad...)
	})
}

func TestBlockOfPoisonIsWorkedPast(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--receive-retry-count=1", "--max-retry-cycles=1", "--retry-cycle-delay=1s", "--queue-disable-probe-interval=250ms")
		r.Race = true
		bad, rejected, good := rig.Orders("bad", 50), rig.Orders("rejected", 50), rig.Orders("good", 100)
		r.Queue.Publish(t, slices.Concat(bad, rejected, good)...)
		events := r.Subscribe()
		r.Start(rig.Replies(map[string]rig.Reply{"bad": rig.Fail, "rejected": rig.Reject}))

		events.Next("queue_paused")
		r.AwaitSuccess(good...)
		r.Finish(rig.Counts{Dead: 100})
		r.ExpectOffers(1, good...)
		expectDead(t, r, slices.Concat(bad, rejected)...)
	})
}

func TestSickReplicaLeavesTheWorkToAHealthyOne(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--retry-cycle-delay=500ms", "--queue-disable-probe-interval=1h")
		var app patient
		sick := r.Start(app.handle)
		orders := publish(t, r, "order", 200)
		sick.AwaitState("paused")

		r.Start(rig.Healthy)
		r.AwaitSuccess(orders...)
		status := r.AwaitCounts(rig.Counts{})
		expect(t, "state", status.State, "paused")
		expect(t, "the replicas' states", replicaStates(status), []string{"enabled", "paused"})

		r.Do("enable", r.Queue.Name)
		sick.AwaitState("enabled")
	})
}

func replicaStates(status rig.Status) (states []string) {
	for _, replica := range status.Replicas {
		states = append(states, replica.State)
	}
	slices.Sort(states)
	return states
}
