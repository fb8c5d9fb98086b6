"""Ends one span with two long values, and one with twelve."""

from opentelemetry import trace

import onetree

onetree.setup("app")
for name, values in (("one", ["ab " * 21_333 + "c", "ab " * 30_000]), ("many", ["ab " * 20_000] * 12)):
    trace.get_tracer("app").start_span(name, attributes={f"v{n}": v for n, v in enumerate(values)}).end()
