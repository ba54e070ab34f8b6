package e2e

import (
	"net/http"
	"slices"
	"testing"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// startBusy returns a pod whose app holds four of twenty orders until release.
func startBusy(t *testing.T, r *rig.Rig) (pod *rig.Pod, orders []testbroker.Message, release func()) {
	t.Helper()
	// One charged attempt would dead-letter a message.
	r.Set("--receive-retry-count=0", "--max-retry-cycles=0")
	r.Concurrency = 4
	wait, release := latch(t)
	pod = r.Start(func(rig.Message) rig.Reply {
		wait()
		return rig.Succeed
	})
	orders = publish(t, r, "order", 20)
	testbroker.Eventually(t, "four messages in flight", func() bool { return len(r.Calls()) == 4 })
	return pod, orders, release
}

func TestSIGTERMFinishesWhatIsInFlightAndOffersNoMore(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--drain-timeout=5m")
		pod, orders, release := startBusy(t, r)
		pod.Sidecar.Terminate()
		pod.Sidecar.AwaitLog("draining")
		release()
		if r.Door.Listener {
			r.AwaitCounts(rig.Counts{Waiting: 16})
			pod.AwaitHTTP("/healthz", http.StatusOK)
			pod.StopApp()
		}
		pod.Sidecar.AwaitCleanExit()
		expect(t, "messages offered", len(r.Calls()), 4)
		r.AwaitCounts(rig.Counts{Waiting: 16})

		r.Start(rig.Healthy)
		r.AwaitSuccess(orders...)
		r.Finish(rig.Counts{})
		r.ExpectOffers(1, orders...)
	})
}

func TestDrainTimeoutCutsOffAStuckAppForFree(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--drain-timeout=500ms")
		pod, orders, _ := startBusy(t, r)
		pod.Sidecar.Stop()

		r.Start(rig.Healthy)
		r.AwaitSuccess(orders...)
		r.Finish(rig.Counts{})
		for id, calls := range r.Calls() {
			expect(t, id+"'s last attempt", calls[len(calls)-1].Attempt, 1)
		}
	})
}

func TestWaitsForTheBrokerThenTheQueueThenTheApp(t *testing.T) {
	t.Parallel()
	testbroker.EachKind(t, func(t *testing.T, kind testbroker.Kind) {
		r := rig.New(t, rig.Push, testbroker.Reserve(t, kind))
		r.Set("--receive-retry-count=0", "--max-retry-cycles=0")
		proxy := r.ViaProxy()
		proxy.Close()
		pod := r.NewPod()
		pod.StartSidecar()
		pod.AwaitHTTP("/healthz", http.StatusOK)
		pod.AwaitHTTP("/readyz", http.StatusServiceUnavailable)
		pod.AwaitMetric(0, "antidote_broker_connected")
		expect(t, "the exit code of health", r.Try("health", "--http", pod.Wiring.HTTP).Code, 0)

		proxy.Open()
		pod.AwaitHTTP("/readyz", http.StatusOK)
		pod.AwaitMetric(1, "antidote_broker_connected")

		r.Queue.Create(t)
		orders := publish(t, r, "order", 10)
		pod.Sidecar.AwaitLog("guarding the queue")
		r.AwaitCounts(rig.Counts{Waiting: 10})

		pod.StartApp(rig.Healthy)
		r.AwaitSuccess(orders...)
		r.Finish(rig.Counts{})
		r.ExpectOffers(1, orders...)
		expect(t, "the exit code of health with no sidecar", r.Try("health", "--http", pod.Wiring.HTTP).Code, 1)
	})
}

func TestStopsWhileTheBrokerIsAway(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--drain-timeout=5m")
		proxy := r.ViaProxy()
		pod := r.Start(rig.Healthy)
		r.AwaitSuccess(publish(t, r, "order", 1)...)
		proxy.Close()
		pod.AwaitHTTP("/readyz", http.StatusServiceUnavailable)
		pod.Stop()
	})
}

func TestReconnectsWithMessagesInFlight(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Race = true
		proxy := r.ViaProxy()
		pod, orders, release := startBusy(t, r)
		proxy.Close()
		pod.AwaitHTTP("/readyz", http.StatusServiceUnavailable)
		pod.AwaitHTTP("/healthz", http.StatusOK)
		release()
		late := publish(t, r, "late", 10)

		proxy.Open()
		pod.AwaitHTTP("/readyz", http.StatusOK)
		r.AwaitSuccess(slices.Concat(orders, late)...)
		testbroker.Eventually(t, "the queue to be empty", func() bool { return r.Queue.Depth(t) == 0 })
		r.Finish(rig.Counts{})
	})
}

func TestResumesWhenTheQueueIsMadeAgain(t *testing.T) {
	rig.EveryKind.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Start(rig.Healthy)
		r.AwaitSuccess(publish(t, r, "order", 1)...)
		r.Queue.Delete(t)
		r.Queue.Create(t)
		r.AwaitSuccess(publish(t, r, "late", 5)...)
	})
}

func TestResumesWhenTheBrokerDropsItsConsumersUnannounced(t *testing.T) {
	rig.EveryDoor.Where(func(row rig.Row) bool { return row.Kind == testbroker.Quorum && row.Door != rig.Pull }).Run(t, func(t *testing.T, r *rig.Rig) {
		r.Race = true
		pod := r.Start(rig.Healthy)
		r.AwaitSuccess(publish(t, r, "order", 1)...)
		r.AwaitCounts(rig.Counts{})
		r.Queue.DeleteUnannounced(t)
		r.Queue.Create(t)
		late := publish(t, r, "late", 100)
		r.AwaitSuccess(late...)
		expectText(t, "the log", pod.Sidecar.Log(), "without a cancel")
		r.Finish(rig.Counts{})
		r.ExpectOffers(1, late...)
	})
}

func TestQueuesInOneProcessKeepTheirOwnPolicyAndState(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Config.Queues[0].Policy = rig.Keys{"receive_retry_count": 3, "max_retry_cycles": 0}
		strict := r.Queue.Another(t)
		r.Guard(strict, rig.Keys{"preset": "service-broker"})
		pod := r.Start(func(m rig.Message) rig.Reply {
			if m.Queue == strict.Name {
				return rig.Fail
			}
			return rig.Answer("bad", rig.Fail)(m)
		})
		stuck := rig.Orders("stuck", 1)
		strict.Publish(t, stuck...)
		pod.AwaitMetric(1, "antidote_queue_state", "queue="+strict.Name, "state=disabled")

		bad := publish(t, r, "bad", 1)
		r.AwaitSuccess(publish(t, r, "good", 10)...)
		r.Finish(rig.Counts{Dead: 1})
		r.ExpectOffers(4, bad...)
		r.ExpectOffers(5, stuck...)
		states := map[string]string{}
		for _, status := range r.Statuses() {
			states[status.Name] = status.State
		}
		expect(t, "states", states, map[string]string{r.Queue.Name: "enabled", strict.Name: "disabled"})
		expect(t, "the other queue's dead letters", r.Do("dlq", "export", strict.Name), "")
	})
}
