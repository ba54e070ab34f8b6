package e2e

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	otlp "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	common "go.opentelemetry.io/proto/otlp/common/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// collector takes OTLP traces, by HTTP and gRPC on one port. It fails the test
// on a span that holds a body or an app's reply.
type collector struct {
	otlp.UnimplementedTraceServiceServer
	t *testing.T

	mu       sync.Mutex
	spans    []span
	requests []request
}

// request is what came to the collector, in any encoding.
type request struct {
	header http.Header
	body   string // empty for gRPC
}

// span has its ids in hex, and its own attributes with its resource's.
type span struct {
	Trace, ID, Parent, State, Name, Kind, Error string
	Links                                       []string
	Attributes                                  map[string]string
}

// collect points the rig's sidecars at a new collector.
func collect(t *testing.T, r *rig.Rig, env ...string) *collector {
	c, rpc := &collector{t: t}, grpc.NewServer()
	otlp.RegisterTraceServiceServer(rpc, c)
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/traces", c.serveHTTP)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		c.note(request{header: r.Header})
		rpc.ServeHTTP(w, r)
	})
	server := httptest.NewUnstartedServer(mux)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	r.Env = append([]string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + server.URL, "OTEL_BSP_SCHEDULE_DELAY=50"}, env...)
	return c
}

func (c *collector) serveHTTP(_ http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	c.note(request{r.Header, string(body)})
	var traces otlp.ExportTraceServiceRequest
	if proto.Unmarshal(body, &traces) == nil {
		_, _ = c.Export(r.Context(), &traces)
	}
}

func (c *collector) note(r request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests = append(c.requests, r)
}

func (c *collector) Export(_ context.Context, traces *otlp.ExportTraceServiceRequest) (*otlp.ExportTraceServiceResponse, error) {
	if text := traces.String(); strings.Contains(text, rig.BodySecret) || strings.Contains(text, rig.ReplySecret) {
		c.t.Errorf("a span holds a body or a reply: %s", text)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range traces.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			for _, s := range scope.Spans {
				got := span{
					Trace: hex.EncodeToString(s.TraceId), ID: hex.EncodeToString(s.SpanId), Parent: hex.EncodeToString(s.ParentSpanId),
					State: s.TraceState, Name: s.Name, Kind: s.Kind.String(), Error: s.Status.GetMessage(),
					Attributes: attributes(slices.Concat(resource.Resource.Attributes, s.Attributes)),
				}
				for _, link := range s.Links {
					got.Links = append(got.Links, hex.EncodeToString(link.SpanId))
				}
				c.spans = append(c.spans, got)
			}
		}
	}
	return &otlp.ExportTraceServiceResponse{}, nil
}

func attributes(pairs []*common.KeyValue) map[string]string {
	texts := map[string]string{}
	for _, pair := range pairs {
		switch v := pair.Value.Value.(type) {
		case *common.AnyValue_IntValue:
			texts[pair.Key] = fmt.Sprint(v.IntValue)
		case *common.AnyValue_DoubleValue:
			texts[pair.Key] = fmt.Sprint(v.DoubleValue)
		default:
			texts[pair.Key] = pair.Value.GetStringValue()
		}
	}
	return texts
}

// of returns a message's spans so far, in the order in which they came.
func (c *collector) of(id string) []span {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.spans), func(s span) bool { return s.Attributes["messaging.message.id"] != id })
}

// await waits for a message's n spans, and returns them.
func (c *collector) await(id string, n int) (spans []span) {
	c.t.Helper()
	testbroker.Await(c.t, func() error {
		if spans = c.of(id); len(spans) != n {
			return fmt.Errorf("%s has the spans %+v, want %d", id, spans, n)
		}
		return nil
	})
	return spans
}

func (c *collector) received() []request {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.requests)
}
