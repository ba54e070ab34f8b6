package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

const (
	producerTrace = "0123456789abcdef0123456789abcdef"
	producerSpan  = "fedcba9876543210"
	producerState = "shop=7"
	traceParent   = "00-" + producerTrace + "-" + producerSpan + "-01"
)

// publishTraced sends the order traced-0, from within the producer's span.
func publishTraced(t *testing.T, r *rig.Rig) testbroker.Message {
	order := rig.Orders("traced", 1)[0]
	order.Headers["traceparent"], order.Headers["tracestate"] = traceParent, producerState
	r.Queue.Publish(t, order)
	return order
}

func failTwice(m rig.Message) rig.Reply {
	if m.Attempt <= 2 {
		return rig.Fail
	}
	return rig.Succeed
}

func newPushRig(t *testing.T) *rig.Rig {
	t.Parallel()
	return rig.New(t, rig.Push, testbroker.NewQueue(t, testbroker.JetStream))
}

func TestTwoFailuresAndASuccessAreOneTrace(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--receive-retry-count=1", "--retry-cycle-delay=100ms")
		c, order := collect(t, r), publishTraced(t, r)
		r.Start(failTwice)
		spans, calls := c.await(order.ID, 3), r.Calls()[order.ID]

		system, subject := "rabbitmq", "rabbitmq.destination.routing_key"
		if r.Queue.Kind == testbroker.JetStream {
			system, subject = "nats", "antidote.subject"
		}
		for i, story := range []struct{ cycle, outcome, action, delay, errorType string }{
			{"0", "failure", "offer", "", "failure"},
			{"0", "failure", "wait", "0.1", "failure"},
			{"1", "success", "ack", "", ""},
		} {
			got := spans[i]
			expect(t, "the span", got, span{
				Trace: producerTrace, Parent: producerSpan, State: producerState, Links: []string{producerSpan},
				Name: "process " + r.Queue.Name, Kind: "SPAN_KIND_CONSUMER", ID: got.ID, Error: got.Error, Attributes: got.Attributes,
			})
			expect(t, "whether the span has an error", got.Error != "", story.errorType != "")
			for name, want := range map[string]string{
				"service.name": "antidote", "messaging.system.name": system, subject: r.Queue.Subject,
				"messaging.destination.name": r.Queue.Name, "messaging.operation.type": "process",
				"messaging.message.body.size": strconv.Itoa(len(order.Body)), "error.type": story.errorType,
				"antidote.attempt": strconv.Itoa(i + 1), "antidote.cycle": story.cycle,
				"antidote.outcome": story.outcome, "antidote.action": story.action, "antidote.delay": story.delay,
			} {
				expect(t, fmt.Sprintf("attempt %d's %s", i+1, name), got.Attributes[name], want)
			}

			expect(t, "the traceparent among the message's headers", calls[i].Headers["traceparent"], traceParent)
			if !r.Door.Listener {
				expect(t, "the app's parent", calls[i].TraceParent, "00-"+producerTrace+"-"+got.ID+"-01")
				expect(t, "the app's tracestate", calls[i].TraceState, producerState)
			}
		}
	})
}

func TestAMessageWithNoTraceGetsOneThatOutlastsItsSidecar(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--receive-retry-count=1", "--max-retry-cycles=0", "--receive-error-handling=fault")
		c := collect(t, r)
		publish(t, r, "order", 2)
		r.Concurrency = 1
		first := r.Start(rig.Answer("order", rig.Fail))
		first.AwaitState("disabled")
		c.await("order-0", 2)
		first.Stop()
		r.Do("enable", r.Queue.Name)
		r.Start(rig.Healthy)

		spans := c.await("order-0", 3)
		expect(t, "the first attempt's parent", spans[0].Parent, "")
		for _, later := range spans[1:] {
			expect(t, "a later attempt's trace and parent", later.Trace+" "+later.Parent, spans[0].Trace+" "+spans[0].ID)
		}
		if other := c.await("order-1", 1)[0]; other.Trace == spans[0].Trace {
			t.Errorf("two messages share the trace %s", other.Trace)
		}
	})
}

func TestARedrivenMessageStaysInItsProducersTrace(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		c, order := collect(t, r), publishTraced(t, r)
		r.Start(rig.Answer("traced", rig.Reject))
		r.Finish(rig.Counts{Dead: 1})
		r.Do("dlq", "redrive", r.Queue.Name, "--all", "--yes")
		r.Start(rig.Healthy)

		var story []string
		for _, s := range c.await(order.ID, 2) {
			expect(t, "the span's trace and parent", s.Trace+" "+s.Parent, producerTrace+" "+producerSpan)
			story = append(story, s.Error, s.Attributes["antidote.action"], s.Attributes["antidote.reason"])
		}
		expect(t, "what the spans tell", story, []string{"HTTP 422", "dead-letter", "rejected", "", "ack", ""})
	})
}

func TestEachProtocolSendsTheLastSpansAtShutdown(t *testing.T) {
	t.Parallel()
	for protocol, contentType := range map[string]string{
		"": "application/x-protobuf", "HTTP/JSON": "application/json", "grpc": "application/grpc",
	} {
		t.Run(contentType, func(t *testing.T) {
			r := newPushRig(t)
			c := collect(t, r, "OTEL_EXPORTER_OTLP_PROTOCOL="+protocol, "OTEL_BSP_SCHEDULE_DELAY=3600000",
				"OTEL_EXPORTER_OTLP_HEADERS=x-team=shop", "OTEL_SERVICE_NAME=billing")
			order := publishTraced(t, r)
			pod := r.Start(rig.Healthy)
			r.AwaitSuccess(order)
			expect(t, "requests before the shutdown", len(c.received()), 0)
			pod.Stop()

			requests := c.received()
			if len(requests) != 1 {
				t.Fatalf("the collector got %d requests, want 1", len(requests))
			}
			expect(t, "the encoding", requests[0].header.Get("Content-Type"), contentType)
			expect(t, "the header of the variable", requests[0].header.Get("X-Team"), "shop")
			if contentType == "application/json" {
				expectText(t, "the JSON", strings.ToLower(requests[0].body), producerTrace, order.ID, "billing")
			} else {
				expect(t, "the service", c.await(order.ID, 1)[0].Attributes["service.name"], "billing")
			}
		})
	}
}

func TestAnAppThatIsNotListeningMakesNoSpan(t *testing.T) {
	r := newPushRig(t)
	c, orders := collect(t, r), publish(t, r, "order", 1)
	pod := r.NewPod()
	pod.StartSidecar()
	pod.AwaitHTTP("/readyz", http.StatusOK)
	pod.Sidecar.AwaitLog("connection refused")
	pod.StartApp(rig.Healthy)
	r.AwaitSuccess(orders...)
	pod.Stop()
	expect(t, "the parent of the only span", c.await("order-0", 1)[0].Parent, "")
}

func TestTroubleWithTracingCostsOnlyTraces(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ variable, warning string }{
		{"OTEL_BSP_EXPORT_TIMEOUT=100", "traces export"}, // no collector is there
		{"OTEL_EXPORTER_OTLP_PROTOCOL=thrift", "use http/protobuf, http/json or grpc"},
		{"OTEL_TRACES_EXPORTER=zipkin", "use otlp or none"},
		{"OTEL_TRACES_SAMPLER=sometimes", "unsupported sampler"},
		{"OTEL_EXPORTER_OTLP_HEADERS=Bearer " + rig.ReplySecret, "OTEL_EXPORTER_OTLP_HEADERS"},
	} {
		t.Run(c.warning, func(t *testing.T) {
			r := newPushRig(t)
			r.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + testbroker.FreeAddr(t), "OTEL_BSP_MAX_QUEUE_SIZE=4", c.variable}
			pod := r.Start(rig.Healthy)
			r.AwaitSuccess(publish(t, r, "order", 50)...)
			pod.Sidecar.AwaitLog(c.warning)
			pod.Stop()
			for line := range strings.Lines(pod.Sidecar.Log()) {
				if !json.Valid([]byte(line)) {
					t.Errorf("a line of the log is not JSON: %s", line)
				}
			}
		})
	}
}
