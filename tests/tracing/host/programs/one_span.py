"""Sets tracing up, imports the modules that the arguments name, and ends one span."""

import importlib
import sys

from opentelemetry import trace

import onetree

onetree.setup("app")
for name in sys.argv[1:]:
    importlib.import_module(name)
trace.get_tracer("app").start_span("work").end()
print("ran")
