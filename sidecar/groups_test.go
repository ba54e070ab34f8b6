package sidecar

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/sidecartest"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestAPausedGroupHasASeriesUntilItResumes(t *testing.T) {
	t.Parallel()
	testbroker.EachKind(t, func(t *testing.T, kind testbroker.Kind) {
		var mended atomic.Bool
		app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if request.Header.Get("Antidote-Header-Tenant") != "north" && !mended.Load() {
				w.WriteHeader(http.StatusInternalServerError)
			}
		}))
		t.Cleanup(app.Close)
		q := testbroker.NewQueue(t, kind)
		c := sidecartest.Config(q)
		p := &c.Queues[0].Policy
		p.GroupBy, p.MaxRate, p.ProbeInterval = "header:tenant", 500, 200*time.Millisecond
		p.RetryCount, p.MaxCycles, p.CycleDelays = 0, 100, []time.Duration{time.Second}
		c.Queues[0].Push = &config.Push{URL: app.URL, Concurrency: 1, Prefetch: 1, Timeout: time.Hour}
		for i := range 12 {
			q.Publish(t, testbroker.Message{ID: fmt.Sprint(i), Headers: map[string]string{"tenant": []string{"north", `s"outh`}[i%2]}})
		}
		r := run(t, c)
		await := func(format string) { r.await("/metrics", http.StatusOK, fmt.Sprintf(format, q.Name)) }
		await(`antidote_group_paused{group="s\"outh",queue=%q} 1`)
		await("antidote_paused_groups{queue=%q} 1")
		await("antidote_rate_limit{queue=%q} 500")

		mended.Store(true)
		await("antidote_paused_groups{queue=%q} 0")
		response, err := http.Get("http://" + r.address + "/metrics")
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		page, spared := string(body), fmt.Sprintf(`antidote_attempts_spared_total{queue=%q,reason="group_paused"} `, q.Name)
		if strings.Contains(page, "antidote_group_paused{") || !strings.Contains(page, spared) || strings.Contains(page, spared+"0\n") {
			t.Errorf("want no paused group, and spared attempts, in:\n%s", page)
		}
	})
}
