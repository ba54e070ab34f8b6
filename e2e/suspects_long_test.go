//go:build long

package e2e

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// It runs before the parallel tests, which would spoil its times.
func TestCrashesWithALargePrefetchTakeAtMostTwiceDirect(t *testing.T) {
	for _, row := range rig.EveryDoor.Where(func(row rig.Row) bool { return row.Door.Listener }) {
		t.Run(row.Door.Name+"/"+string(row.Kind), func(t *testing.T) {
			direct, guarded := timeTwoRestarts(t, row, false), timeTwoRestarts(t, row, true)
			t.Logf("%.1fs, against %.1fs direct", guarded.Seconds(), direct.Seconds())
			if guarded > 2*direct {
				t.Error("want at most twice as long")
			}
		})
	}
}

// timeTwoRestarts has an app with one worker and a prefetch of 1,000 work through 3,000 messages.
func timeTwoRestarts(t *testing.T, row rig.Row, guarded bool) time.Duration {
	const work, restartAfter = 10 * time.Millisecond, 100
	r := rig.New(t, row.Door, testbroker.NewQueue(t, row.Kind))
	r.Concurrency = 1000
	orders := publish(t, r, "order", 3000)
	pod := r.NewPod()
	if guarded {
		pod.StartSidecar()
		pod.AwaitState("enabled")
	} else {
		pod.Wiring.Addr = r.Queue.Addr()
	}
	began := time.Now()
	for life := range 3 {
		var worker sync.Mutex
		var done atomic.Int64
		var ended atomic.Bool
		pod.StartApp(func(rig.Message) rig.Reply {
			worker.Lock()
			defer worker.Unlock()
			if ended.Load() {
				return rig.Reply{Outcome: rig.Crash}
			}
			time.Sleep(work)
			done.Add(1)
			return rig.Succeed
		})
		if life < 2 {
			testbroker.Eventually(t, "some work", func() bool { return done.Load() >= restartAfter })
			pod.StopApp()
			ended.Store(true)
		}
	}
	for some := range slices.Chunk(orders, 250) {
		r.AwaitSuccess(some...)
	}
	took := time.Since(began)
	if guarded {
		lostTwice := 0
		for _, calls := range r.Calls() {
			if len(calls) > 2 {
				lostTwice++
			}
		}
		if t.Logf("%d messages were lost twice", lostTwice); lostTwice < r.Concurrency/2 {
			t.Error("want most of a prefetch, or the times show nothing")
		}
		r.Finish(rig.Counts{})
	}
	pod.StopApp()
	return took
}
