package rig

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/antidote-mq/antidote/internal/testbroker"
)

// GrowDeadLetters measures on dead letters of 1 KiB, in growing numbers, on
// brokers of its own whose memory and disk are capped. No sidecar runs meanwhile.
func GrowDeadLetters(b *testing.B, measure func(b *testing.B, r *Rig, n int)) {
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
			return testbroker.StartNATS(b, "jetstream {max_mem: 256MB, max_file: 4GB}").NewQueue(b)
		}},
	}
	for _, broker := range brokers {
		for _, n := range []int{10_000, 30_000, 100_000} {
			if !b.Run(fmt.Sprintf("%s/%d", broker.name, n), func(b *testing.B) { measure(b, withDeadLetters(b, broker.queue(b), n), n) }) {
				break
			}
		}
	}
}

func withDeadLetters(b *testing.B, queue *testbroker.Queue, n int) *Rig {
	r := New(b, Push, queue)
	r.Set("--queue-disable-mode=off", "--storage-max-bytes=1GiB")
	pod := r.Start(func(m Message) Reply {
		return Reply{Outcome: Poison, Error: fmt.Sprintf("%s has no %s", m.ID, []string{"price", "address", "customer"}[m.ID[len(m.ID)-1]%3])}
	})
	orders, body, dead := Orders("order", n), []byte(strings.Repeat("x", 1024)), 0
	for batch := range slices.Chunk(orders, 5000) {
		for i := range batch {
			batch[i].Body = body
		}
		queue.Publish(b, batch...)
		dead += len(batch)
		pod.AwaitMetric(dead, "antidote_queue_messages", "where=dead")
	}
	pod.Stop()
	return r
}
