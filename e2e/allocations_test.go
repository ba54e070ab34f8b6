package e2e

import (
	"fmt"
	"math"
	"testing"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// A budget is a little above what the whole process, with its broker's client,
// allocates for a message. The pull app makes two calls for each, and the NATS app a pull.
var allocationBudgets = map[string]float64{
	"push/classic": 88, "pull/classic": 270, "amqp/classic": 6,
	"push/jetstream": 54, "pull/jetstream": 240, "nats/jetstream": 76,
}

func TestAHealthyMessageKeepsToItsAllocations(t *testing.T) {
	const messages = 1000
	rig.EveryDoor.Where(func(row rig.Row) bool { return row.Kind != testbroker.Quorum }).RunAlone(t, func(t *testing.T, r *rig.Rig) {
		r.Concurrency = 1 // so that no cost is shared by a batch, whose size would vary
		pod := r.Start(rig.Healthy)
		allocatedAfter := func(orders []testbroker.Message) float64 {
			r.Queue.Publish(t, orders...)
			r.AwaitSuccess(orders...)
			total, err := pod.Metric("go_memstats_mallocs_total")
			if err != nil {
				t.Fatal(err)
			}
			return total
		}
		// The scrape's own cost is taken off. Polling adds more the slower a round is, so the least counts.
		budget, least := allocationBudgets[r.Door.Name+"/"+string(r.Queue.Kind)], math.Inf(1)
		before := allocatedAfter(rig.Orders("first", 100))
		for round := 0; round < 5 && least > budget; round++ {
			busy := allocatedAfter(rig.Orders(fmt.Sprint("round-", round), messages))
			idle := allocatedAfter(nil)
			least, before = min(least, ((busy-before)-(idle-busy))/messages), idle
		}
		if t.Logf("%.1f allocations for each message", least); least > budget {
			t.Errorf("the budget is %v", budget)
		}
	})
}
