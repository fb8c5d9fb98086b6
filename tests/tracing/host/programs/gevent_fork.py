"""Forks under gevent while its request to the backend is open. Each fork then ends a span of its own."""

from gevent import monkey

monkey.patch_all()

import os  # noqa: E402
import sys  # noqa: E402
import time  # noqa: E402

import gevent.socket  # noqa: E402
from opentelemetry import trace  # noqa: E402

import onetree  # noqa: E402

onetree.setup("web", store=True)
tracer = trace.get_tracer("app")
tracer.start_span("before").end()
gevent.socket.wait_read(sys.stdin.fileno())  # The backend has the request.
for _ in range(2):
    if not os.fork():
        time.sleep(1.5)
        tracer.start_span("in a fork").end()
        os._exit(0)
for _ in range(2):
    os.waitpid(-1, 0)
