//go:build long

package e2e

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func init() { everyRow = true }

// meter keeps the times of successes.
type meter struct {
	mu    sync.Mutex
	times []time.Time
}

func (m *meter) tick() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.times = append(m.times, time.Now())
}

func (m *meter) since(t time.Time) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	before, _ := slices.BinarySearchFunc(m.times, t, time.Time.Compare)
	return len(m.times) - before
}

// Each restart comes as soon as the last has shown its losses and the rate is back. Every fifth takes the sidecar too.
func TestCrashesOfTwentyRestartsChargeNothing(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		const work, window, backlog = 200 * time.Millisecond, 2 * time.Second, 1200
		var done meter
		var hurry, sidecarToo atomic.Bool
		all := publish(t, r, "first", backlog)
		exited := make(chan struct{}, 1)
		pod := r.NewPod()
		pod.StartSidecar()
		pod.StartChildApp(func(rig.Message) rig.Reply {
			if !hurry.Load() {
				time.Sleep(work)
			}
			done.tick()
			return rig.Succeed
		}, func() {
			if sidecarToo.Load() {
				pod.Sidecar.Kill()
				pod.StartSidecar()
			}
			exited <- struct{}{}
		})
		r.AwaitSuccess(all[:100]...)
		time.Sleep(2 * window)
		usual := float64(done.since(time.Now().Add(-2*window))) / 2

		var slowest time.Duration
		for i := range 20 {
			all = append(all, publish(t, r, fmt.Sprint("round-", i), max(backlog+done.since(time.Time{})-len(all), 0))...)
			sidecarToo.Store(i%5 == 4)
			restarted := time.Now()
			pod.SignalApp([]syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}[i%2])
			<-exited
			testbroker.Eventually(t, "80% of the rate", func() bool {
				if float64(done.since(time.Now().Add(-window))) < 0.8*usual {
					slowest = max(slowest, time.Since(restarted))
					return false
				}
				// The pull door learns of a restart last, when the leases pass.
				return time.Since(restarted) > rig.PullLease+window
			})
		}
		t.Logf("%.0f messages a second; the rate over %s was under 80%% at most %.1fs after a restart", usual/window.Seconds(), window, slowest.Seconds())
		if slowest > 10*time.Second {
			t.Error("want at most 10s")
		}
		hurry.Store(true)
		r.AwaitSuccess(all...)
		r.Finish(rig.Counts{})
	})
}

func TestCrashesOfTheBrokerChargeNothing(t *testing.T) {
	node := testbroker.PrivateRabbit(t)
	for _, row := range rig.EveryDoor.Where(func(row rig.Row) bool { return row.Kind == testbroker.Classic }) {
		t.Run(row.Door.Name, func(t *testing.T) {
			r := rig.New(t, row.Door, node.NewQueue(t, testbroker.Classic))
			untouched := r.Queue.Sibling(t)
			all := publish(t, r, "order", 10_000)
			wait, release := latch(t)
			pod := r.Start(func(rig.Message) rig.Reply {
				wait()
				return rig.Succeed
			})
			r.AwaitCalls(all[0].ID, 1)
			node.Restart(t)
			if d, _, err := untouched.AMQP(t).Get(untouched.Name, true); err != nil || !d.Redelivered {
				t.Fatalf("the broker did not mark its backlog (%v)", err)
			}
			started := time.Now()
			release()
			for some := range slices.Chunk(all, 1000) {
				r.AwaitSuccess(some...)
			}
			t.Logf("the backlog took %.1fs", time.Since(started).Seconds())
			pod.AwaitMetric(0, "antidote_isolations_total", "outcome=loss")
			r.Finish(rig.Counts{})
		})
	}
}

// The app and the messages are those of TestCrashesNameOneKiller, with no sidecar.
func TestCrashesUnderTheBrokersOwnLimits(t *testing.T) {
	for _, deliveries := range []int{6, 21} {
		for _, killTime := range []time.Duration{workTime / 5, 4 * workTime} {
			t.Run(fmt.Sprintf("%d-deliveries/kills-in-%s", deliveries, killTime), func(t *testing.T) {
				rig.Table{{Door: rig.AMQP, Kind: testbroker.Quorum}, {Door: rig.NATS, Kind: testbroker.JetStream}}.Run(t, func(t *testing.T, r *rig.Rig) {
					withoutAntidote(t, r, deliveries, killTime)
				})
			})
		}
	}
}

func TestCrashesNameASlowKiller(t *testing.T) {
	someRows().Where(func(row rig.Row) bool { return row.Door.Listener }).Run(t, func(t *testing.T, r *rig.Rig) {
		setCycles(r, 3)
		good, killers := publishKillers(t, r, 1)
		expectOnlyKillersDead(t, r, 3, good, killers, startMortal(r, mortal(4*workTime), false))
	})
}

func withoutAntidote(t *testing.T, r *rig.Rig, deliveries int, killTime time.Duration) {
	limitDeliveries(t, r.Queue, deliveries)
	good, killers := publishKillers(t, r, 1)
	var crashes atomic.Int64
	pod := r.NewPod()
	pod.Wiring.Addr = r.Queue.Addr()
	pod.StartChildApp(mortal(killTime), func() { crashes.Add(1) })
	// The queue has come to rest when nothing is offered for several ack waits.
	for offers, before := 0, -1; offers != before || offers == 0; {
		time.Sleep(3 * testbroker.AckWait)
		before, offers = offers, 0
		for _, calls := range r.Calls() {
			offers += len(calls)
		}
	}
	calls := r.Calls()
	dropped := slices.DeleteFunc(good, func(m testbroker.Message) bool {
		return slices.ContainsFunc(calls[m.ID], func(c rig.Call) bool { return c.Outcome == rig.Success })
	})
	t.Logf("%d crashes, %d good messages dropped", crashes.Load(), len(dropped))
	if n := len(calls[killers[0].ID]); n == 0 || n > deliveries {
		t.Errorf("the killer came %d times, under a limit of %d", n, deliveries)
	}
}

func limitDeliveries(t *testing.T, q *testbroker.Queue, n int) {
	t.Helper()
	if q.Kind == testbroker.Quorum {
		// RabbitMQ's limit counts the deliveries after the first.
		q.Node.SetPolicy(t, q.Name, fmt.Sprintf(`{"delivery-limit": %d}`, n-1))
		return
	}
	js := q.JetStream(t)
	consumer, err := js.Consumer(t.Context(), q.Stream, q.Consumer)
	must(t, err)
	config := consumer.CachedInfo().Config
	config.MaxDeliver = n
	_, err = js.UpdateConsumer(t.Context(), q.Stream, config)
	must(t, err)
}
