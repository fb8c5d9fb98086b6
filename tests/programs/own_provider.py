"""Puts the filtering processor on a provider of its own. With --setup, it also calls `setup`."""

import sys

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

import onetree

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(onetree.FilteringSpanProcessor(SimpleSpanProcessor(ConsoleSpanExporter())))
if "--setup" in sys.argv:
    onetree.setup("app", redact=["ticket"])
provider.get_tracer("app").start_span("ticket T-99", attributes={"input.value": "PLANTED"}).end()
