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
// an ack for each.
func BenchmarkAMQPListener(b *testing.B) {
	backlog := slices.Repeat([]amqp.Publishing{{Body: make([]byte, 1024), DeliveryMode: amqp.Persistent}}, 20_000)
	for _, kind := range rig.AMQP.Kinds {
		b.Run(string(kind), func(b *testing.B) {
			r := rig.New(b, rig.AMQP, testbroker.NewQueue(b, kind))
			pod := r.NewPod()
			pod.StartSidecar()
			pod.Sidecar.AwaitLog("guarding the queue")
			compareWithDirect(b, r, pod, len(backlog), func(url string) float64 {
				r.Queue.PublishAMQP(b, backlog...)
				return consumeRate(b, url, r.Queue.Name, len(backlog))
			})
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
