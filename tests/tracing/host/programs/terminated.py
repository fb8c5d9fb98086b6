"""Ends a span and gets SIGTERM. With the argument `own`, it has a handler that calls the one before it."""

import os
import signal
import sys

from opentelemetry import trace

import onetree

onetree.setup("a")
if not os.fork():
    os._exit(signal.getsignal(signal.SIGTERM) != signal.SIG_DFL)
print("the fork's status:", os.wait()[1], flush=True)
if sys.argv[1:] == ["own"]:
    earlier = signal.signal(signal.SIGTERM, lambda *arguments: earlier(*arguments))
trace.get_tracer("app").start_span("last").end()
signal.raise_signal(signal.SIGTERM)
print("alive")
