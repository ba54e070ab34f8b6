//go:build bench

package bench

import (
	"fmt"
	"math"
	"net"
	"path/filepath"
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// Each peer acks only after the app's success, and has its logs, metrics and traces off.
// It retries a failure twice, 5 s apart, and then gives the message up.

// peers returns those whose binaries were given.
func peers() []way {
	return append(given(*bentoPath, pushing("Bento", bento)), given(*daprPath, pushing("Dapr", dapr))...)
}

// retryingPeers adds the other ways in which they can retry on RabbitMQ.
func retryingPeers() []way {
	unlimited := func(t *testing.T, s setup, app string) *rig.Process {
		s.prefetch = 0
		return dapr(t, s, app)
	}
	// A message that waits for its retry counts as a call.
	roomy := func(t *testing.T, s setup, app string) *rig.Process {
		return startBento(t, s, bentoPost(app, s.prefetch, 2))
	}
	return append(given(*bentoPath, pushing("Bento", roomy), pushing("Bento with a retry queue", bentoWithRetryQueue)),
		given(*daprPath, pushing("Dapr", dapr), pushing("Dapr with no prefetch limit", unlimited))...)
}

func given(path string, ways ...way) []way {
	if path == "" {
		return nil
	}
	return ways
}

func bento(t *testing.T, s setup, app string) *rig.Process {
	return startBento(t, s, bentoPost(app, concurrency, 2))
}

// bentoWithRetryQueue counts attempts in a header, and has the broker hold a retry.
func bentoWithRetryQueue(t *testing.T, s setup, app string) *rig.Process {
	retry := s.queue.Prefix + ".retry"
	_, err := s.queue.AMQP(t).QueueDeclare(retry, true, false, false, false, amqp.Table{
		"x-message-ttl": int32(5000), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.queue.Name,
	})
	must(t, err)
	return startBento(t, s, fmt.Sprintf(`{fallback: [%s, {switch: {cases: [
		{check: '@tries.or(0).number() >= 2', output: {drop: {}}},
		{output: {
			processors: [{mutation: 'meta tries = @tries.or(0).number() + 1'}],
			amqp_0_9: {urls: [%q], exchange: "", key: %q, persistent: true}}}]}}]}`, bentoPost(app, concurrency, 0), s.queue.URL, retry))
}

// bentoPost spreads the calls over many clients, as each keeps only two connections open.
func bentoPost(app string, calls, retries int) string {
	return fmt.Sprintf(`{broker: {pattern: greedy, copies: %d, outputs: [{http_client: {
		url: %q, max_in_flight: 2, retries: %d, retry_period: 5s, timeout: 30s, transport: {max_idle_connections: 2}}}]}}`,
		calls/2, ordersAt(app), retries)
}

func startBento(t *testing.T, s setup, output string) *rig.Process {
	q := s.queue
	input := fmt.Sprintf(`amqp_0_9: {urls: [%q], queue: %q, prefetch_count: %d, nack_reject_patterns: [".*"]}`, q.URL, q.Name, s.prefetch)
	if q.Kind == testbroker.JetStream {
		// A push consumer of its own: from a pull consumer it fetches one message at a time.
		input = fmt.Sprintf(`nats_jetstream: {urls: [%q], subject: %q, durable: bento-%s, max_ack_pending: %d}`, q.URL, q.Subject, q.Consumer, s.prefetch)
	}
	file := rig.WriteFile(t, "bento.yaml", fmt.Sprintf(
		`{http: {enabled: false}, logger: {level: "OFF"}, metrics: {none: {}}, input: {%s}, output: %s}`, input, output))
	return rig.Command{Program: *bentoPath, Args: []string{"-c", file}}.Start(t)
}

const daprResources = `
apiVersion: dapr.io/v1alpha1
kind: Component
metadata: {name: broker}
spec: {type: pubsub.%s, version: v1, metadata: [%s]}
---
apiVersion: dapr.io/v2alpha1
kind: Subscription
metadata: {name: orders}
spec: {pubsubname: broker, topic: %q, routes: {default: /orders}, metadata: {rawPayload: "true", queueName: %q, routingKey: %q}}
`

// daprRetries is read only from a file of its own.
const daprRetries = `
apiVersion: dapr.io/v1alpha1
kind: Resiliency
metadata: {name: retries}
spec:
  policies: {retries: {twice: {policy: constant, duration: 5s, maxRetries: 2}}}
  targets: {components: {broker: {inbound: {retry: twice}}}}
`

func dapr(t *testing.T, s setup, app string) *rig.Process {
	q := s.queue
	kind, topic, settings := "rabbitmq", q.Exchange, map[string]string{
		"connectionString": q.URL, "exchangeKind": "direct", "deletedWhenUnused": "false", "concurrency": "parallel",
		"prefetchCount": strconv.Itoa(min(s.prefetch, math.MaxUint8)),
	}
	if q.Kind == testbroker.JetStream {
		// Its parallel mode acks before the app has answered.
		kind, topic, settings = "jetstream", q.Subject, map[string]string{
			"natsURL": q.URL, "streamName": q.Stream, "durableName": "dapr-" + q.Consumer, "concurrency": "single",
			"maxAckPending": strconv.Itoa(s.prefetch),
		}
	}
	metadata := ""
	for name, value := range settings {
		metadata += fmt.Sprintf("{name: %s, value: %q}, ", name, value)
	}
	resources := rig.WriteFile(t, "resources.yaml", fmt.Sprintf(daprResources, kind, metadata, topic, q.Name, q.Subject))
	// Its default way of finding other sidecars would announce this one on the network.
	config := rig.WriteFile(t, "config.yaml", `{apiVersion: dapr.io/v1alpha1, kind: Configuration, metadata: {name: bench},
		spec: {metrics: {enabled: false}, tracing: {samplingRate: "0"},
			nameResolution: {component: nameformat, configuration: {format: "{appid}.invalid"}}}}`)
	port := func(address string) string {
		_, port, _ := net.SplitHostPort(address)
		return port
	}
	return rig.Command{Program: *daprPath, Args: []string{
		"--app-id=orders", "--app-port=" + port(app), "--app-max-concurrency=" + strconv.Itoa(concurrency),
		"--resources-path=" + filepath.Dir(resources), "--resources-path=" + filepath.Dir(rig.WriteFile(t, "retries.yaml", daprRetries)),
		"--config=" + config, "--log-level=fatal", "--enable-metrics=false",
		"--dapr-listen-addresses=127.0.0.1", "--dapr-internal-grpc-listen-address=127.0.0.1",
		"--dapr-http-port=" + port(testbroker.FreeAddr(t)), "--dapr-grpc-port=" + port(testbroker.FreeAddr(t)),
		"--dapr-internal-grpc-port=" + port(testbroker.FreeAddr(t)),
	}}.Start(t)
}
