package e2e

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// BenchmarkNATSListener empties backlogs of 1 KiB messages with Consume and the
// defaults of the client and the server, with an ack for each.
func BenchmarkNATSListener(b *testing.B) {
	backlog, body := make([]*nats.Msg, 100_000), make([]byte, 1024)
	for i := range backlog {
		backlog[i] = &nats.Msg{Data: body}
	}
	q := testbroker.NewQueue(b, testbroker.JetStream)
	if _, err := q.JetStream(b).UpdateConsumer(b.Context(), q.Stream, jetstream.ConsumerConfig{Durable: q.Consumer}); err != nil {
		b.Fatal(err)
	}
	r := rig.New(b, rig.NATS, q)
	pod := r.NewPod()
	pod.StartSidecar()
	pod.Sidecar.AwaitLog("guarding the queue")
	compareWithDirect(b, r, pod, len(backlog), func(url string) float64 {
		q.PublishNATS(b, backlog...)
		rate := consumeNATSRate(b, url, q, len(backlog))
		pod.AwaitMetric(0, "antidote_listener_connections")
		return rate
	})
}

// consumeNATSRate times n messages, from the first to the server's answer to the last ack.
func consumeNATSRate(b *testing.B, url string, q *testbroker.Queue, n int) float64 {
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	conn, err := nats.Connect(url)
	check(err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	check(err)
	consumer, err := js.Consumer(b.Context(), q.Stream, q.Consumer)
	check(err)
	var began time.Time
	seen, done := 0, make(chan error, 1)
	running, err := consumer.Consume(func(m jetstream.Msg) {
		if seen++; seen == 1 {
			began = time.Now()
		}
		if seen == n {
			done <- m.DoubleAck(b.Context())
		} else {
			_ = m.Ack() // the last one fails too
		}
	})
	check(err)
	defer running.Stop()
	check(<-done)
	return float64(n-1) / time.Since(began).Seconds()
}
