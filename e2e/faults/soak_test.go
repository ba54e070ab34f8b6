//go:build long

package faults

import (
	"flag"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/faults/history"
	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

var soakFlag = flag.Duration("soak", 20*time.Minute, "how long the soak lasts")

// gauges are the metrics that must stay flat, with the growth that is only noise.
var gauges = []struct {
	metric string
	slack  float64
}{
	{"process_resident_memory_bytes", 4 << 20},
	{"go_memstats_heap_inuse_bytes", 2 << 20},
	{"go_goroutines", 4},
	{"process_open_fds", 2},
}

// The same two sidecars live through it, so the faults are those that end neither.
func TestSoak(t *testing.T) {
	rows := rig.Table{
		{Door: rig.Push, Kind: testbroker.Quorum},
		{Door: rig.AMQP, Kind: testbroker.Classic},
		{Door: rig.Pull, Kind: testbroker.JetStream},
		{Door: rig.NATS, Kind: testbroker.JetStream},
	}
	for _, row := range rows {
		t.Run(string(row.Kind)+"/"+row.Door.Name, func(t *testing.T) {
			t.Parallel()
			var samples [podCount]map[string][]float64
			for i := range samples {
				samples[i] = map[string][]float64{}
			}
			plan{
				seed: *seedFlag, rate: *rateFlag / 5, resumeWithin: testbroker.Patience, patience: 2 * testbroker.Patience,
				kinds: kindsLike(`^(none|app-.*|cut.*|stall|latency|half-open|sidecar-stop|retry-full|queue-deleted|disable-enable)$`),
				enough: func(r *run) bool {
					for i, p := range r.pods {
						for _, g := range gauges {
							value, err := p.Metric(g.metric)
							must(t, err)
							samples[i][g.metric] = append(samples[i][g.metric], value)
						}
					}
					return r.now() >= *soakFlag
				},
			}.execute(t, setup{kind: row.Kind, nodes: 1}.start(t), row.Door).judge()

			for i, series := range samples {
				for _, g := range gauges {
					trend := history.TrendOf(series[g.metric])
					if t.Logf("pod %d: %s went from %.0f to %.0f", i, g.metric, trend.Early, trend.Late); !trend.Flat(g.slack) {
						t.Errorf("it grew: %.0f", series[g.metric])
					}
				}
			}
		})
	}
}
