"""Alice's question starts a worker, which later works for others. Strands switches this instrumentor on."""

import json
import queue
import sys
import threading

from opentelemetry import baggage, trace
from opentelemetry.instrumentation.threading import ThreadingInstrumentor

import onetree
from onetree.testing import capture
from onetree.tracing import sessions

onetree.setup("a")
ThreadingInstrumentor().instrument()
tracer = trace.get_tracer("app")
jobs = queue.Queue()


def work():
    while True:
        name = jobs.get()
        tracer.start_span(name, attributes={"input.value": "Her question."}).end()
        jobs.task_done()


def give(name):
    jobs.put(name)
    jobs.join()


has_content = sys.argv[2] == "content"
if sys.argv[1] == "block":
    alice = onetree.session("chat", user="alice", content=has_content)
else:  # A served request has its caller's baggage, and no block.
    given = baggage.set_baggage("user.id", "alice")
    if not has_content:
        given = baggage.set_baggage("onetree.content_off", "true", given)
    alice = sessions.attached(given)

with capture() as spans:
    with alice, tracer.start_as_current_span("question"):
        with tracer.start_as_current_span("tool"):
            threading.Thread(target=work, daemon=True).start()
        give("during")
    with onetree.session("other", user="bob"):
        give("later")
seen = {
    span.name: [span.attributes.get("user.id"), bool(span.parent_id), "input.value" in span.attributes]
    for span in spans
}
print(json.dumps(seen))
