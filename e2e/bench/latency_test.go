//go:build bench

package bench

import (
	"encoding/binary"
	"fmt"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/testbroker"
)

// A run sends a message each millisecond, and leaves out the first of them.
const latencyWarmUp, latencySamples = 300, 2000

func TestLatency(t *testing.T) {
	tb := newTable(t, "Milliseconds from publish to handler, at 1,000 messages a second", "Queue", "Percentile", "Direct", "Listener", "Added")
	ways := []way{direct, listener}
	for _, kind := range bothBrokers {
		t.Run(string(kind), func(t *testing.T) {
			percentiles := map[int]*[2]series{50: {}, 99: {}}
			interleave(t, *rounds, []string{direct.name, listener.name}, func(t *testing.T, i int) {
				sorted := latencies(t, ways[i], newQueue(t, kind))
				for p, both := range percentiles {
					both[i] = append(both[i], sorted[len(sorted)*p/100])
				}
			})
			for _, p := range []int{50, 99} {
				base, through := percentiles[p][0], percentiles[p][1]
				tb.add(string(kind), fmt.Sprint(p), fmt.Sprintf("%.2f", base.median()), fmt.Sprintf("%.2f", through.median()), through.less(base).spread())
			}
		})
	}
}

func latencies(t *testing.T, w way, q *testbroker.Queue) (sorted series) {
	epoch, arrivals := time.Now(), make(chan time.Duration, 1+latencyWarmUp+latencySamples)
	w.start(t, setup{queue: q, prefetch: usualPrefetch, handle: func(body []byte) bool {
		arrivals <- time.Since(epoch) - time.Duration(binary.BigEndian.Uint64(body))
		return true
	}})
	publish, body := publisher(t, q), make([]byte, 1<<10)
	send := func(n int) {
		want, tick := len(arrivals)+n, time.NewTicker(time.Millisecond)
		defer tick.Stop()
		for range n {
			<-tick.C
			binary.BigEndian.PutUint64(body, uint64(time.Since(epoch)))
			must(t, publish(body))
		}
		testbroker.Eventually(t, "every message to arrive", func() bool { return len(arrivals) == want })
	}
	send(1) // until it has come, the way may not be open
	send(latencyWarmUp + latencySamples)
	for len(arrivals) > 0 {
		sorted = append(sorted, (<-arrivals).Seconds()*1000)
	}
	sorted = sorted[1+latencyWarmUp:]
	slices.Sort(sorted)
	return sorted
}

// publisher returns a way to send that waits for no confirm.
func publisher(t *testing.T, q *testbroker.Queue) func(body []byte) error {
	if q.Kind == testbroker.JetStream {
		conn := q.NATS(t)
		return func(body []byte) error { return conn.Publish(q.Subject, body) }
	}
	channel := q.AMQP(t)
	return func(body []byte) error {
		return channel.Publish(q.Exchange, q.Subject, false, false, amqp.Publishing{Body: body, DeliveryMode: amqp.Persistent})
	}
}
