"""Stores one span."""

from opentelemetry import trace

import onetree

onetree.setup("app", store=True)
with onetree.session("s"):
    trace.get_tracer("app").start_span("work").end()
