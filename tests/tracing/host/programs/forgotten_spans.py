"""Prints how many of the spans that it never ends stay alive."""

import gc
import weakref

from opentelemetry import trace

import onetree

tracer = trace.get_tracer("app")

onetree.setup("app", store=True)
with tracer.start_as_current_span("invoke_agent a"):
    spans = [weakref.ref(tracer.start_span("forgotten")) for _ in range(10_000)]
    gc.collect()
    print(sum(span() is not None for span in spans))
