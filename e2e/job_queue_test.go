package e2e

import (
	"net/http"
	"testing"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// startUnnamed starts a pod whose app picks a queue that the configuration does not name.
func startUnnamed(r *rig.Rig, handle rig.Handler) *rig.Pod {
	pod := r.NewPod()
	r.Config.Queues = nil
	pod.StartSidecar()
	pod.AwaitHTTP("/readyz", http.StatusOK)
	pod.StartApp(handle)
	return pod
}

func TestTheGuardOfADeletedQueueGoesUnlessSomethingIsStored(t *testing.T) {
	rig.EveryDoor.Where(func(row rig.Row) bool { return row.Door.Listener }).Run(t, func(t *testing.T, r *rig.Rig) {
		handle := rig.Answer("bad", rig.Reject)
		pod := startUnnamed(r, handle)
		r.AwaitSuccess(publish(t, r, "good", 3)...)
		pod.AwaitMetric(3, "antidote_attempts_total", "outcome=success")
		pod.StopApp()
		r.Queue.Delete(t)
		pod.Sidecar.AwaitLog("no longer guarding the queue")
		if _, err := pod.Metric("antidote_attempts_total"); err == nil {
			t.Error("the queue's metrics are still there")
		}

		r.Queue.Create(t)
		pod.StartApp(handle)
		publish(t, r, "bad", 1)
		pod.AwaitMetric(1, "antidote_dead_letters_total", "reason=rejected")
		pod.StopApp()
		r.Queue.Delete(t)
		// The guard of a queue that was deleted later goes, so this one has had its time.
		later := r.Queue.Another(t)
		pod.Wiring.Queues = []string{later.Name}
		pod.StartApp(handle)
		later.Publish(t, rig.Orders("later", 1)...)
		pod.AwaitMetric(1, "antidote_attempts_total", "outcome=success", "queue="+later.Name)
		pod.StopApp()
		later.Delete(t)
		testbroker.Eventually(t, "the later guard to go", func() bool {
			_, err := pod.Metric("antidote_attempts_total", "queue="+later.Name)
			return err != nil
		})
		pod.AwaitMetric(1, "antidote_dead_letters_total", "reason=rejected", "queue="+r.Queue.Name)
	})
}
