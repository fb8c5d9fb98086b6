"""Ends one span, and prints the time at which its exit begins."""

import time

from opentelemetry import trace

import onetree

onetree.setup("app", store=True)
trace.get_tracer("app").start_span("span").end()
print(time.time())
