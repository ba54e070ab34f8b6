package e2e

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
)

func TestRulesTreatEachFailureByTheFirstMatch(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		// Only a rule's delay lets a second cycle come within the test.
		r.Config.Queues[0].Policy = rig.Keys{
			"receive_retry_count": 0, "retry_cycle_delay": "1h", "queue_disable": rig.Keys{"mode": "off"},
			"rules": []rig.Keys{
				{"error": "*duplicate*", "then": "ack"},
				{"error": "*not yet", "then": "wait"},
				{"error": "*deadlock*", "receive_retry_count": 1, "max_retry_cycles": 2, "retry_cycle_delay": []string{"200ms", "1s"}},
				{"status": []int{404, 500}, "then": "dead-letter"},
			},
		}
		var waits atomic.Int32
		pod := r.Start(func(m rig.Message) rig.Reply {
			if m.Is("early") && waits.Add(1) > 2 {
				return rig.Succeed
			}
			return rig.Reply{Outcome: rig.Failure, Error: map[string]string{
				"twice-0": "a duplicate", "early-0": "not yet", "locked-0": "at line 1\nthe deadlock\nat line 3",
			}[m.ID]}
		})
		twice, early, locked, other := publish(t, r, "twice", 1), publish(t, r, "early", 1), publish(t, r, "locked", 1), publish(t, r, "other", 1)
		r.AwaitSuccess(early...)
		r.AwaitCounts(rig.Counts{Dead: 2})
		r.ExpectOffers(1, slices.Concat(twice, other)...)
		r.ExpectOffers(6, locked...)
		expect(t, "the cycle after waiting", r.Calls()["early-0"][2].Cycle, 0)
		expectDead(t, r, slices.Concat(locked, other)...)
		expect(t, "lines about the grace outside mode: pause", strings.Count(pod.Sidecar.Log(), "outage_grace is 0"), 0)
		r.Finish(rig.Counts{Dead: 2})
	})
}

func TestRulesMatchSubjectsAndHeadersOnEveryDoor(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--receive-retry-count=2", "--max-retry-cycles=0",
			`--rules=[{subject: no.such.*, then: ack}, {subject: "?*", header: {Tenant: "trial-*"}, receive_retry_count: 0}]`)
		trial, paying := rig.Orders("trial", 1), rig.Orders("paying", 1)
		trial[0].Headers["tenant"] = "trial-7"
		r.Queue.Publish(t, slices.Concat(trial, paying)...)
		pod := r.Start(func(rig.Message) rig.Reply { return rig.Fail })
		r.AwaitCounts(rig.Counts{Dead: 2})
		r.ExpectOffers(1, trial...)
		r.ExpectOffers(3, paying...)
		expect(t, "lines about the grace", strings.Count(pod.Sidecar.Log(), "outage_grace is 0"), 1)
		r.Finish(rig.Counts{Dead: 2})
	})
}

func TestMaxRateSpacesOffersOnEveryDoor(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--max-rate=600/m")
		r.Start(rig.Healthy)
		start := time.Now()
		orders := publish(t, r, "order", 21)
		r.AwaitSuccess(orders...)
		var times []time.Time
		for _, calls := range r.Calls() {
			times = append(times, calls[0].At)
		}
		slices.SortFunc(times, time.Time.Compare)
		for i, at := range times {
			if earliest := time.Duration(i) * 100 * time.Millisecond; at.Sub(start) < earliest {
				t.Errorf("offer %d came after %s, want %s at least", i+1, at.Sub(start), earliest)
			}
		}
		r.ExpectOffers(1, orders...)
		r.Finish(rig.Counts{})
	})
}
