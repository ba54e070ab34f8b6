package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// BenchmarkDeadLetters times the commands on dead letters of 1 KiB, in growing
// numbers, on brokers of its own whose memory and disk are capped.
func BenchmarkDeadLetters(b *testing.B) {
	brokers := []struct {
		name  string
		queue func(*testing.B) *testbroker.Queue
	}{
		{"rabbitmq", func(b *testing.B) *testbroker.Queue {
			node := testbroker.PrivateRabbit(b)
			node.Ctl(b, "set_vm_memory_high_watermark", "absolute", "2GiB")
			return node.NewQueue(b, testbroker.Quorum)
		}},
		{"jetstream", func(b *testing.B) *testbroker.Queue {
			return testbroker.StartNATS(b, func(o *server.Options) { o.JetStreamMaxMemory, o.JetStreamMaxStore = 256<<20, 4<<30 }).NewQueue(b)
		}},
	}
	for _, broker := range brokers {
		for _, n := range []int{10_000, 30_000, 100_000} {
			if !b.Run(fmt.Sprintf("%s/%d", broker.name, n), func(b *testing.B) { timeCommands(b, broker.queue(b), n) }) {
				break
			}
		}
	}
}

func timeCommands(b *testing.B, queue *testbroker.Queue, n int) {
	r := rig.New(b, rig.Push, queue)
	r.Set("--queue-disable-mode=off", "--storage-max-bytes=1GiB")
	pod := r.Start(func(m rig.Message) rig.Reply {
		return rig.Reply{Outcome: rig.Poison, Error: fmt.Sprintf("%s has no %s", m.ID, []string{"price", "address", "customer"}[m.ID[len(m.ID)-1]%3])}
	})
	orders, body, dead := rig.Orders("order", n), []byte(strings.Repeat("x", 1024)), 0
	for batch := range slices.Chunk(orders, 5000) {
		for i := range batch {
			batch[i].Body = body
		}
		queue.Publish(b, batch...)
		dead += len(batch)
		pod.AwaitMetric(dead, "antidote_queue_messages", "where=dead")
	}
	pod.Stop()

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
	_, took, cpu := run("has no price", "dlq", "groups", queue.Name)
	b.ReportMetric(took, "groups-s")
	b.ReportMetric(cpu, "groups-cpu-s")
	// After groups every letter has been read, which on RabbitMQ is the slow case.
	page, took, _ := run("has no", "dlq", "list", queue.Name, "--limit=20")
	b.ReportMetric(page, "first-page-s")
	b.ReportMetric(took, "list-exit-s")
	_, took, cpu = run(fmt.Sprintf(`"done":%d`, n), "dlq", "redrive", queue.Name, "--all", "--yes", "--json")
	b.ReportMetric(float64(n)/took, "redriven/s")
	b.ReportMetric(cpu, "redrive-cpu-s")
	b.ReportMetric(float64(peak)/(1<<20), "peak-MiB")
	b.ReportMetric(0, "ns/op")
	r.AwaitCounts(rig.Counts{Waiting: n})
}
