package e2e

import (
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestKillingTheSidecarUnderLoadLosesNothing(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--receive-retry-count=0", "--retry-cycle-delay=100ms", "--queue-disable-mode=off")
		// Good, flaky and poison messages are mixed, so a kill meets every kind of move.
		var all, wanted []testbroker.Message
		var bad []string
		for batch := range 50 {
			succeeding := slices.Concat(rig.Orders(fmt.Sprint("good-", batch), 16), rig.Orders(fmt.Sprint("flaky-", batch), 3))
			poison := rig.Orders(fmt.Sprint("bad-", batch), 1)
			all, wanted, bad = slices.Concat(all, succeeding, poison), append(wanted, succeeding...), append(bad, poison[0].ID)
		}
		r.Queue.Publish(t, all...)

		// Every 150th offer is held until the sidecar is dead. Each takes a while, so
		// that all the workers are busy then.
		var offers atomic.Int64
		killNow, killed := make(chan struct{}, 5), make(chan struct{}, 5)
		pod := r.Start(func(m rig.Message) rig.Reply {
			if n := offers.Add(1); n%150 == 0 && n/150 <= 5 {
				killNow <- struct{}{}
				<-killed
			}
			time.Sleep(20 * time.Millisecond)
			if m.Is("flaky") && m.Cycle == 0 {
				return rig.Fail
			}
			return rig.Answer("bad", rig.Reject)(m)
		})
		defer close(killed)
		for range 5 {
			testbroker.Eventually(t, "150 more offers", func() bool { return len(killNow) > 0 })
			<-killNow
			pod.Sidecar.Kill()
			killed <- struct{}{}
			pod.StartSidecar()
		}

		r.AwaitSuccess(wanted...)
		// A kill between a copy and its ack may double a dead letter.
		testbroker.Await(t, func() error {
			status := r.Status()
			if len(status.Replicas) != 1 || status.Waiting+status.Retrying+status.Replicas[0].Held+r.Queue.Depth(t) > 0 {
				return fmt.Errorf("the queue is not empty: %+v", status)
			}
			return nil
		})
		pod.Stop()
		var dead []string
		for _, letter := range r.DeadLetters() {
			dead = append(dead, letter.MessageID)
		}
		slices.Sort(dead)
		slices.Sort(bad)
		expect(t, "dead letters", slices.Compact(dead), bad)
	})
}

func TestCrashOfTheAppCostsNoAttempt(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--receive-retry-count=0", "--max-retry-cycles=0")
		var crashed atomic.Bool
		var exits atomic.Int64
		pod := r.NewPod()
		pod.StartChildApp(func(m rig.Message) rig.Reply {
			if m.ID == "order-20" && !crashed.Swap(true) {
				return rig.Reply{Outcome: rig.Crash}
			}
			return rig.Succeed
		}, func() { exits.Add(1) })
		pod.StartSidecar()
		r.AwaitSuccess(publish(t, r, "order", 50)...)
		r.AwaitCounts(rig.Counts{})

		pod.SignalApp(syscall.SIGKILL)
		testbroker.Eventually(t, "the app's second exit", func() bool { return exits.Load() == 2 })
		r.AwaitSuccess(publish(t, r, "late", 10)...)
		r.Finish(rig.Counts{})
		for id, calls := range r.Calls() {
			expect(t, id+"'s last attempt", calls[len(calls)-1].Attempt, 1)
		}
	})
}
