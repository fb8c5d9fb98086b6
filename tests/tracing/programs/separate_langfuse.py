"""Two Langfuse clients with providers of their own, made before and after `setup()`. Prints what each exports."""

import json
import sys

from langfuse import Langfuse
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import onetree

url, secret = sys.argv[1:]
exporters = {name: InMemorySpanExporter() for name in ("early", "late", "global")}
providers = {name: TracerProvider() for name in ("early", "late")}


def client(name):
    return Langfuse(
        public_key=f"pk-lf-{name}",
        secret_key="sk-lf-made-up",
        base_url=url,
        tracer_provider=providers[name],
        span_exporter=exporters[name],
        should_export_span=onetree.should_export_span,
    )


early = client("early")
onetree.setup("app", exporter=exporters["global"])
late = client("late")
with onetree.session("chat"), early.start_as_current_observation(name="early", input=f"Use {secret}"):
    trace.get_tracer("app").start_span("global").end()
with onetree.session("private", content=False):
    late.start_observation(name="late", input="a question").end()
trace.set_tracer_provider(providers["late"])
late.start_observation(name="joined").end()
onetree.flush()
shown = ("session.id", "langfuse.observation.input")
for exporter in exporters.values():
    print(
        json.dumps([[span.name, *map(span.attributes.get, shown)] for span in exporter.get_finished_spans()])
    )
