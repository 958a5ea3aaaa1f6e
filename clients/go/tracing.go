package ripieno

import (
	"context"

	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/grpc/metadata"
)

const traceparentHeader = "traceparent"

// Traceparent returns the attempt's place in a trace, as W3C Trace Context writes it, or "" if it is
// in none. An OpenTelemetry span that is started from the Context is already its child.
func (c *Context) Traceparent() string { return c.scope.assignment.Traceparent }

// underSpan makes the span that traceparent names the parent of any that is started from the result.
func underSpan(ctx context.Context, traceparent string) context.Context {
	if traceparent == "" {
		return ctx
	}
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{traceparentHeader: traceparent})
}

// traced has calls name the span of ctx, if it has one.
func traced(ctx context.Context) context.Context {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	if traceparent := carrier[traceparentHeader]; traceparent != "" {
		return metadata.AppendToOutgoingContext(ctx, traceparentHeader, traceparent)
	}
	return ctx
}
