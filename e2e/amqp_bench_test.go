package e2e

import (
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// BenchmarkAMQPListener empties backlogs of 1 KiB messages at prefetch 256, with
// an ack for each. Each iteration is one backlog directly and one through the
// listener, in alternating order. It reports the medians.
func BenchmarkAMQPListener(b *testing.B) {
	backlog := slices.Repeat([]amqp.Publishing{{Body: make([]byte, 1024), DeliveryMode: amqp.Persistent}}, 20_000)
	for _, kind := range rig.AMQP.Kinds {
		b.Run(string(kind), func(b *testing.B) {
			r := rig.New(b, rig.AMQP, testbroker.NewQueue(b, kind))
			pod := r.NewPod()
			pod.StartSidecar()
			pod.Sidecar.AwaitLog("guarding the queue")
			urls := [2]string{r.Queue.URL, pod.Wiring.ListenerURL()}
			var rates [2][]float64
			var ratios []float64
			for round := 0; b.Loop(); round++ {
				for turn := range 2 {
					way := (round + turn) % 2
					r.Queue.PublishAMQP(b, backlog...)
					rates[way] = append(rates[way], consumeRate(b, urls[way], r.Queue.Name, len(backlog)))
				}
				ratios = append(ratios, rates[1][round]/rates[0][round])
			}
			pod.AwaitMetric(len(ratios)*len(backlog), "antidote_attempts_total", "outcome=success")
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(rates[0]), "direct-msg/s")
			b.ReportMetric(median(rates[1]), "listener-msg/s")
			b.ReportMetric(median(ratios), "ratio")
		})
	}
}

// consumeRate times n messages, from the first to the broker's word that the channel has closed.
func consumeRate(b *testing.B, url, queue string, n int) float64 {
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	conn, err := amqp.Dial(url)
	check(err)
	defer conn.Close()
	ch, err := conn.Channel()
	check(err)
	check(ch.Qos(256, 0, false))
	deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
	check(err)
	check((<-deliveries).Ack(false))
	began := time.Now()
	for range n - 1 {
		check((<-deliveries).Ack(false))
	}
	check(ch.Close())
	return float64(n-1) / time.Since(began).Seconds()
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
