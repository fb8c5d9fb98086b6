"""Ends three spans in front of a processor that raises."""

from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

import onetree

tracer = trace.get_tracer("app")


class Broken(SpanProcessor):
    def on_end(self, span):
        raise KeyError("broken")


trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(onetree.FilteringSpanProcessor(Broken()))
for _ in range(3):
    tracer.start_span("work").end()
print("ran")
