"""A program that uses OpenTelemetry. It serves the agent `traced`, and runs the plan in its argument."""

import sys
import threading

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from ripieno import Client, Worker

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
tracer, worker = provider.get_tracer("test"), Worker()


@worker.agent
def traced(ctx, input):
    with tracer.start_as_current_span("in the handler"):
        return ctx.chat("small", [{"role": "user", "content": input}]).text


threading.Thread(target=worker.run, daemon=True).start()
with tracer.start_as_current_span("the submitter"), Client() as client:
    client.run(sys.argv[1])
