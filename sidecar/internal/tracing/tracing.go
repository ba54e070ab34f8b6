// Package tracing sends an OpenTelemetry span for each attempt.
//
// While tracing is off, its [Provider], [Queue] and [Span] are nil, and their
// methods do nothing.
package tracing

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/go-logr/logr/funcr"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/config"
)

// Provider exports one sidecar's spans to a collector.
type Provider struct {
	sdk    *sdk.TracerProvider
	broker config.BrokerKind
}

// Start returns nil unless the OTEL_* variables ask for traces. Variables that
// it cannot follow cost the traces and a warning, never the sidecar: a platform
// may set them for every container.
func Start(broker config.BrokerKind, replica string, log *zap.Logger) *Provider {
	if !enabled(log) {
		return nil
	}
	// Left alone, the SDK would write plain text among the log's JSON.
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("trouble with tracing", zap.Error(err)) }))
	otel.SetLogger(funcr.New(func(_, message string) {
		log.Warn("trouble with tracing", zap.String("error", message))
	}, funcr.Options{Verbosity: 1})) // its errors and warnings

	ctx := context.Background()
	protocol := cmp.Or(lowerEnv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), lowerEnv("OTEL_EXPORTER_OTLP_PROTOCOL"), "http/protobuf")
	exporter, err := newExporter(ctx, protocol)
	if err != nil {
		log.Warn("tracing is off", zap.Error(err))
		return nil
	}
	// The variables come last, so that they override the rest. After an error, self has what could be read.
	self, err := resource.New(ctx, resource.WithAttributes(semconv.ServiceName("antidote"), semconv.ServiceInstanceID(replica)),
		resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		otel.Handle(err)
	}
	log.Info("tracing", zap.String("protocol", protocol))
	return &Provider{sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(self)), broker}
}

// Stop sends the spans that are waiting, until ctx ends.
func (p *Provider) Stop(ctx context.Context) {
	if p == nil {
		return
	}
	if err := p.sdk.Shutdown(ctx); err != nil {
		otel.Handle(fmt.Errorf("sending the last spans: %w", err))
	}
}

// enabled reports whether the variables ask for traces. Go's SDK leaves that to its user.
func enabled(log *zap.Logger) bool {
	switch exporters := lowerEnv("OTEL_TRACES_EXPORTER"); {
	case lowerEnv("OTEL_SDK_DISABLED") == "true", exporters == "none":
		return false
	case exporters == "":
		return lowerEnv("OTEL_EXPORTER_OTLP_ENDPOINT")+lowerEnv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") != ""
	case slices.Contains(strings.Fields(strings.ReplaceAll(exporters, ",", " ")), "otlp"):
		return true
	default:
		log.Warn("tracing is off", zap.Error(fmt.Errorf("OTEL_TRACES_EXPORTER is %q; use otlp or none", exporters)))
		return false
	}
}

// newExporter returns the exporter for a protocol. Its only I/O is to read the files that variables name.
func newExporter(ctx context.Context, protocol string) (sdk.SpanExporter, error) {
	switch protocol {
	case "http/protobuf":
		return otlptracehttp.New(ctx, otlptracehttp.WithEncoding(otlptracehttp.EncodingProtobuf))
	case "http/json":
		return otlptracehttp.New(ctx, otlptracehttp.WithEncoding(otlptracehttp.EncodingJSON))
	case "grpc":
		return otlptracegrpc.New(ctx)
	default:
		return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL is %q; use http/protobuf, http/json or grpc", protocol)
	}
}

// lowerEnv returns the value of a variable, trimmed and in lower case.
func lowerEnv(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }
