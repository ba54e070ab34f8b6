package e2e

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
)

// healthPage is an app's health URL.
type healthPage struct{ failing atomic.Bool }

// serveHealth gives the rig's sidecars a health URL. Its password is one that no log may hold.
func serveHealth(t *testing.T, r *rig.Rig) *healthPage {
	page := &healthPage{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if page.failing.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(server.Close)
	// With probes an hour apart, only the health check can end a pause.
	r.Set("--app-health-url="+strings.Replace(server.URL, "//", "//app:"+rig.BodySecret+"@", 1), "--queue-disable-probe-interval=1h")
	return page
}

func TestHealthThatFailsFromTheStartHoldsEveryOffer(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		page := serveHealth(t, r)
		page.failing.Store(true)
		orders := publish(t, r, "order", 20)
		pod := r.Start(rig.Healthy)
		pod.AwaitState("paused")
		expectText(t, "the reason", r.Status().Reason, "health check is failing")
		r.ExpectOffers(0, orders...)

		page.failing.Store(false)
		r.AwaitSuccess(orders...)
		r.ExpectOffers(1, orders...)
		r.Finish(rig.Counts{})
	})
}

func TestHealthThatFailsChargesNothingUntilItPasses(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		// One charged failure would be a dead letter.
		r.Set("--receive-retry-count=0", "--max-retry-cycles=0")
		page, events := serveHealth(t, r), r.Subscribe()
		var app patient
		awaitOutage, beginOutage := latch(t)
		pod := r.Start(func(m rig.Message) rig.Reply {
			if m.Is("caught") {
				awaitOutage()
			}
			return app.handle(m)
		})
		caught := publish(t, r, "caught", 1)
		r.AwaitCalls(caught[0].ID, 1)

		page.failing.Store(true)
		expectText(t, "the reason", events.Next("queue_paused").Reason, "health check is failing")
		later := publish(t, r, "later", 20)
		beginOutage()
		pod.AwaitMetric(1, "antidote_attempts_total", "outcome=failure")
		expect(t, "state", r.Status().State, "paused")
		r.ExpectOffers(0, later...)

		app.cured.Store(true)
		page.failing.Store(false)
		events.Next("queue_resumed")
		r.AwaitSuccess(append(later, caught...)...)
		r.ExpectOffers(2, caught...)
		expect(t, "lines about the failure", strings.Count(pod.Sidecar.Log(), "health check fails"), 1)
		r.Finish(rig.Counts{})
	})
}

func TestHealthReachesAQueueThatAnAppNamesLater(t *testing.T) {
	rig.EveryDoor.Where(func(row rig.Row) bool { return row.Door.Listener }).Run(t, func(t *testing.T, r *rig.Rig) {
		serveHealth(t, r)
		pod := r.NewPod()
		r.Config.Queues[0].Name = r.Queue.Name + "*"
		pod.StartSidecar()
		pod.Sidecar.AwaitLog("health check passes")
		pod.StartApp(rig.Healthy)
		r.AwaitSuccess(publish(t, r, "order", 3)...)
	})
}
