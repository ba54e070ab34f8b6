package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
)

// BenchmarkDeadLetters times the commands on growing numbers of dead letters.
func BenchmarkDeadLetters(b *testing.B) { rig.GrowDeadLetters(b, timeCommands) }

func timeCommands(b *testing.B, r *rig.Rig, n int) {
	peak := 0
	// run returns the seconds until the command has printed want, and until it has ended.
	run := func(want string, args ...string) (printed, ended, cpu float64) {
		began := time.Now()
		p := r.Begin(args...)
		for ; p.Running(); time.Sleep(10 * time.Millisecond) {
			if peak = max(peak, p.PeakMemory()); printed == 0 && strings.Contains(p.Log(), want) {
				printed = time.Since(began).Seconds()
			}
		}
		if ended = time.Since(began).Seconds(); printed == 0 {
			printed = ended
		}
		if result := p.Wait(); result.Code != 0 || !strings.Contains(p.Log(), want) {
			b.Fatalf("%s should print %q: %+v", args, want, result)
		}
		return printed, ended, p.CPUSeconds()
	}
	_, took, _ := run(fmt.Sprintf(`"dead":%d`, n), "status", "--json")
	b.ReportMetric(took, "status-s")
	_, took, cpu := run("has no price", "dlq", "groups", r.Queue.Name)
	b.ReportMetric(took, "groups-s")
	b.ReportMetric(cpu, "groups-cpu-s")
	// After groups every letter has been read, which on RabbitMQ is the slow case.
	page, took, _ := run("has no", "dlq", "list", r.Queue.Name, "--limit=20")
	b.ReportMetric(page, "first-page-s")
	b.ReportMetric(took, "list-exit-s")
	_, took, cpu = run(fmt.Sprintf(`"done":%d`, n), "dlq", "redrive", r.Queue.Name, "--all", "--yes", "--json")
	b.ReportMetric(float64(n)/took, "redriven/s")
	b.ReportMetric(cpu, "redrive-cpu-s")
	b.ReportMetric(float64(peak)/(1<<20), "peak-MiB")
	b.ReportMetric(0, "ns/op")
	r.AwaitCounts(rig.Counts{Waiting: n})
}
