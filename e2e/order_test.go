package e2e

import (
	"sync"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
)

func TestADelayedMessageKeepsItsPlaceOverARestart(t *testing.T) {
	rig.EveryKind.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--preset=service-broker")
		r.Concurrency = 1
		var mu sync.Mutex
		var order []string
		handle := func(m rig.Message) rig.Reply {
			mu.Lock()
			defer mu.Unlock()
			if order = append(order, m.ID); len(order) == 1 {
				return rig.Reply{Outcome: rig.Failure, Delay: 3 * time.Second}
			}
			return rig.Reply{Outcome: rig.Success}
		}
		orders := publish(t, r, "order", 3)
		pod := r.Start(handle)
		pod.AwaitMetric(1, "antidote_attempts_total", "outcome=failure")
		pod.Stop()
		r.Start(handle)
		r.AwaitSuccess(orders...)
		mu.Lock()
		defer mu.Unlock()
		expect(t, "the calls", order, []string{"order-0", "order-0", "order-1", "order-2"})
	})
}
