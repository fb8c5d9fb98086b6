"""Puts its argument in every part of a span."""

import sys

from opentelemetry import trace

import onetree

onetree.setup("app", store=True)
secret = sys.argv[1]
other = trace.get_tracer("app").start_span("other").get_span_context()
span = trace.get_tracer("app").start_span(secret, links=[trace.Link(other, {"a": secret})])
span.set_attributes({secret: [secret], "db.password": 12345678, "note": "ticket T-99"})
span.add_event(secret, {"a": secret})
span.record_exception(ValueError(secret))
span.set_status(trace.StatusCode.ERROR, secret)
span.end()
