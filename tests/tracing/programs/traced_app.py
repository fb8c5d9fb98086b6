"""Importing this sets tracing up, with the spans' names left as they are."""

from opentelemetry import trace

import onetree

onetree.setup(
    "app", rules=onetree.Rules(onetree.rename("as they are", to="{name}"), *onetree.default_rules())
)
tracer = trace.get_tracer("app")


def note(name):
    tracer.start_span(name).end()
