package e2e

import (
	"slices"
	"testing"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
)

// compareWithDirect calls rate, which publishes and consumes n messages, once for
// the broker and once for the listener in each iteration, in alternating order.
// It reports the medians.
func compareWithDirect(b *testing.B, r *rig.Rig, pod *rig.Pod, n int, rate func(url string) float64) {
	urls := [2]string{r.Queue.URL, pod.Wiring.ListenerURL()}
	var rates [2][]float64
	var ratios []float64
	for round := 0; b.Loop(); round++ {
		for turn := range 2 {
			way := (round + turn) % 2
			rates[way] = append(rates[way], rate(urls[way]))
		}
		ratios = append(ratios, rates[1][round]/rates[0][round])
	}
	pod.AwaitMetric(len(ratios)*n, "antidote_attempts_total", "outcome=success")
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(rates[0]), "direct-msg/s")
	b.ReportMetric(median(rates[1]), "listener-msg/s")
	b.ReportMetric(median(ratios), "ratio")
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
