package e2e

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// These tests are of the order that a queue with no cycles keeps without being ordered.

// stallingApp notes its calls, and does not answer the first for one message until the test ends.
type stallingApp struct {
	t       *testing.T
	stallAt string

	mu    sync.Mutex
	calls []string
}

func (a *stallingApp) handle(m rig.Message) rig.Reply {
	a.mu.Lock()
	stalls := m.ID == a.stallAt && !slices.Contains(a.calls, m.ID)
	a.calls = append(a.calls, m.ID)
	a.mu.Unlock()
	if stalls {
		<-a.t.Context().Done()
		return rig.Reply{Outcome: rig.Failure}
	}
	return rig.Succeed
}

// expectOrder allows for repeats, but for no message that comes before the stalled one has come again.
func (a *stallingApp) expectOrder(n int) {
	a.t.Helper()
	a.mu.Lock()
	defer a.mu.Unlock()
	calls, next := slices.Clone(a.calls), 0
	calls = slices.Delete(calls, slices.Index(calls, a.stallAt), slices.Index(calls, a.stallAt)+1)
	for i, id := range calls {
		if id == fmt.Sprint("order-", next) {
			next++
		} else if !slices.Contains(calls[:i], id) {
			break
		}
	}
	if next != n {
		a.t.Fatalf("the calls are out of order: %v", a.calls)
	}
}

func oneAtATime(t *testing.T, r *rig.Rig) (*stallingApp, []testbroker.Message) {
	r.Set("--preset=service-broker")
	r.Concurrency = 1
	return &stallingApp{t: t, stallAt: "order-4"}, publish(t, r, "order", 20)
}

func TestALoneReplicaKeepsOrderOverAKill(t *testing.T) {
	onJetStream.Run(t, func(t *testing.T, r *rig.Rig) {
		app, orders := oneAtATime(t, r)
		pod := r.Start(app.handle)
		r.AwaitCalls(app.stallAt, 1)
		pod.Sidecar.Kill()
		r.Start(app.handle)
		r.AwaitSuccess(orders...)
		app.expectOrder(len(orders))
	})
}

// A clean stop puts some first in line, and the next replica is killed while it holds some or all of them.
func TestALoneReplicaKeepsOrderOverAKillWithMessagesFirstInLine(t *testing.T) {
	onJetStream.Run(t, func(t *testing.T, r *rig.Rig) {
		app, orders := oneAtATime(t, r)
		app.stallAt = "order-0"
		pod := r.Start(func(rig.Message) rig.Reply { return rig.Reply{Outcome: rig.Failure, Delay: 3 * time.Second} })
		pod.AwaitMetric(1, "antidote_attempts_total", "outcome=failure")
		pod.Stop()
		pod = r.Start(app.handle)
		r.AwaitCalls(app.stallAt, 2)
		pod.Sidecar.Kill()
		r.Start(app.handle)
		r.AwaitSuccess(orders...)
		app.expectOrder(len(orders))
	})
}

func TestANewReplicaTakesNothingThatAnotherHolds(t *testing.T) {
	onJetStream.Run(t, func(t *testing.T, r *rig.Rig) {
		app, orders := oneAtATime(t, r)
		r.Start(app.handle)
		r.AwaitCalls(app.stallAt, 1)
		r.Start(app.handle)
		r.AwaitSuccess(orders[len(orders)-1])
		r.ExpectOffers(1, orders[4])
	})
}

func TestALoneWorkerKeepsOrderOverACrashWithALease(t *testing.T) {
	rig.EveryDoor.Where(func(row rig.Row) bool { return row.Door == rig.Pull }).Run(t, func(t *testing.T, r *rig.Rig) {
		app, orders := oneAtATime(t, r)
		pod := r.Start(app.handle)
		r.AwaitCalls(app.stallAt, 1)
		pod.StopApp()
		pod.StartApp(app.handle)
		r.AwaitSuccess(orders...)
		app.expectOrder(len(orders))
	})
}

func TestParallelWorkersPassOneThatIsBusy(t *testing.T) {
	rig.Table{{Door: rig.Pull, Kind: testbroker.JetStream}}.Run(t, func(t *testing.T, r *rig.Rig) {
		app, orders := oneAtATime(t, r)
		r.Concurrency, app.stallAt = 2, "order-0"
		r.Start(app.handle)
		r.AwaitSuccess(orders[1:]...)
		r.ExpectOffers(1, orders...)
	})
}
