package tracing

import (
	"cmp"
	"os"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
)

func TestMain(m *testing.M) {
	os.Clearenv()
	goleak.VerifyTestMain(m)
}

func TestVariablesTurnTracingOn(t *testing.T) {
	const endpoint = "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1 " // with no span, nothing is sent
	for variables, want := range map[string]bool{
		"OTEL_SERVICE_NAME=billing": false,
		endpoint:                    true,
		"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://127.0.0.1:1/v1/traces":                       true,
		"OTEL_EXPORTER_OTLP_ENDPOINT=":                                                          false,
		"OTEL_TRACES_EXPORTER=console,OTLP":                                                     true,
		endpoint + "OTEL_TRACES_EXPORTER=None":                                                  false,
		endpoint + "OTEL_TRACES_EXPORTER=zipkin":                                                false,
		endpoint + "OTEL_SDK_DISABLED=TRUE":                                                     false,
		endpoint + "OTEL_SDK_DISABLED=false":                                                    true,
		endpoint + "OTEL_EXPORTER_OTLP_PROTOCOL=thrift":                                         false,
		endpoint + "OTEL_EXPORTER_OTLP_PROTOCOL=thrift OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=grpc": true,
	} {
		t.Run(variables, func(t *testing.T) {
			for variable := range strings.FieldsSeq(variables) {
				name, value, _ := strings.Cut(variable, "=")
				t.Setenv(name, value)
			}
			p := Start(config.RabbitMQ, "here", zap.NewNop())
			defer p.Stop(t.Context())
			if on := p != nil; on != want {
				t.Errorf("tracing is on: %t, want %t", on, want)
			}
		})
	}
}

func TestOffAllocatesNothingAndDecodesNoMessage(t *testing.T) {
	log := zap.NewNop()
	allocations := testing.AllocsPerRun(10, func() {
		p := Start(config.RabbitMQ, "here", log)
		span := p.Queue("orders").Begin(nil, "", policy.Attempt{}, time.Time{})
		span.End(door.Verdict{Outcome: policy.Failure}, policy.Decision{}, time.Time{})
		if span.Trace() != (door.Trace{}) || span.Root() != "" {
			t.Error("there is a trace")
		}
		p.Stop(t.Context())
	})
	if allocations != 0 {
		t.Errorf("%v allocations, want none", allocations)
	}
}

type delivery struct {
	broker.Delivery
	message broker.Message
}

func (d delivery) Message() *broker.Message { return &d.message }

// fail makes a failed attempt, and returns what the app is told and the spans that are sent.
func fail(t *testing.T, queue string, m broker.Message, l *policy.Ledger) (door.Trace, []sdk.ReadOnlySpan) {
	recorder := tracetest.NewSpanRecorder()
	p := &Provider{sdk: sdk.NewTracerProvider(sdk.WithSpanProcessor(recorder))}
	defer p.Stop(t.Context())
	span := p.Queue(queue).Begin(delivery{message: m}, l.Trace, policy.Attempt{}, time.Now())
	span.End(door.Verdict{Outcome: policy.Failure}, policy.Decision{}, time.Now())
	l.Trace = cmp.Or(span.Root(), l.Trace)
	return span.Trace(), recorder.Ended()
}

func TestTheProducerChoosesTheTraceAndWhetherItIsSampled(t *testing.T) {
	const ids = "00-0123456789abcdef0123456789abcdef-fedcba9876543210"
	for _, c := range []struct {
		name, value     string
		continued, sent bool
	}{
		{"traceparent", ids + "-01", true, true},
		{"TraceParent", " " + ids + "-01\r\n", true, true},
		{"traceparent", ids + "-00", true, false},
		{"traceparent", ids, false, true},
		{"traceparent", strings.Repeat("\xff", 1<<20), false, true},
	} {
		ledger := policy.Ledger{Trace: "not a parent"}
		told, spans := fail(t, "orders", broker.Message{Headers: []broker.Field{{Name: c.name, Text: c.value}}}, &ledger)
		continued, sent := strings.HasPrefix(told.Parent, ids[:35]), len(spans) == 1
		if continued != c.continued || sent != c.sent || strings.HasSuffix(told.Parent, "-01") != c.sent {
			t.Errorf("%s: %.60q gave the app %s, and %d spans", c.name, c.value, told.Parent, len(spans))
		}
		if kept := ledger.Trace == told.Parent; kept == c.continued {
			t.Errorf("%s: %.60q left %q in the ledger, which should keep only a new trace", c.name, c.value, ledger.Trace)
		}
	}
}

func TestAProducersStringsAreShortText(t *testing.T) {
	odd := "\xff" + strings.Repeat("é", 1<<20)
	_, spans := fail(t, "a\xff", broker.Message{ID: odd, Subject: odd[1:]}, new(policy.Ledger))
	texts := []string{spans[0].Name()}
	for _, a := range spans[0].Attributes() {
		texts = append(texts, a.Value.AsString())
	}
	for _, s := range texts {
		if !utf8.ValidString(s) || len(s) > maxText {
			t.Errorf("the span holds %d bytes: %.20q", len(s), s)
		}
	}
}
