"""One trace for agents that talk over A2A, in plain OpenTelemetry. Each process calls `setup()` once.

It masks nothing, and a failed child is no error on its caller's side. docs/four-ways.md compares the ways.
"""

import os
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx
from opentelemetry import baggage, propagate, trace
from opentelemetry.context import Context, attach, detach
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Span, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor


# 1. Never create the noise. A span that is dropped when it ends leaves its children without a parent.
def is_noise(library: str, name: str) -> bool:
    """a2a-sdk and the ASGI middleware trace every chunk of an answer. Serving a card is no question."""
    return (
        library == "a2a-python-sdk"
        or name.endswith((" http send", " http receive"))
        or "/.well-known/" in name
    )


def placeholder(parent: Context | None) -> trace.Span:
    """It records nothing and has its parent's ids, so whatever starts inside it attaches to that parent."""
    return trace.NonRecordingSpan(trace.get_current_span(parent).get_span_context())


class QuietTracer(trace.Tracer):
    """Gives placeholders for the noise. A sampler cannot do this: the spans that it drops get new ids."""

    def __init__(self, library: str, stock: trace.Tracer) -> None:
        self.library = library
        self.stock = stock

    def start_span(self, name: str, context: Context | None = None, *args: Any, **kwargs: Any) -> trace.Span:
        if is_noise(self.library, name):
            return placeholder(context)
        return self.stock.start_span(name, context, *args, **kwargs)

    def start_as_current_span(
        self, name: str, context: Context | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        if is_noise(self.library, name):
            return trace.use_span(placeholder(context))
        return self.stock.start_as_current_span(name, context, *args, **kwargs)


class QuietProvider(TracerProvider):
    """Every library asks the provider for its tracer, so each gets a quiet one."""

    def get_tracer(self, instrumenting_module_name: str, *args: Any, **kwargs: Any) -> trace.Tracer:
        stock = super().get_tracer(instrumenting_module_name, *args, **kwargs)
        return QuietTracer(instrumenting_module_name, stock)


# 2. Pass the trace and the session on. In child.py, the ASGI middleware reads both headers back.
@contextmanager
def session(session_id: str) -> Iterator[None]:
    """Put the session in baggage, which follows a question from one process to the next."""
    token = attach(baggage.set_baggage("session.id", session_id))
    try:
        yield
    finally:
        detach(token)


async def add_trace_headers(request: httpx.Request) -> None:
    """Add `traceparent` and `baggage`. Only the A2A client awaits this hook, so no other host sees them."""
    propagate.inject(request.headers)


# 3. Label every span. Langfuse inherits nothing from a parent, and every agent has a span called "chat".
class LabelSpans(SpanProcessor):
    def __init__(self, agent: str) -> None:
        self.agent = agent

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        session_id = baggage.get_baggage("session.id", parent_context)
        if session_id:
            span.set_attribute("session.id", str(session_id))
        span.set_attribute("gen_ai.agent.name", self.agent)
        if not span.name.startswith("invoke_agent"):  # That span has the agent's name already.
            span.update_name(f"[{self.agent}] {span.name}")


# 4. Export. Langfuse takes plain OTLP, with its two keys as the user and the password.
def langfuse_exporter() -> OTLPSpanExporter:
    base_url = (
        os.environ.get("LANGFUSE_BASE_URL") or os.environ.get("LANGFUSE_HOST") or "https://cloud.langfuse.com"
    )
    keys = f"{os.environ['LANGFUSE_PUBLIC_KEY']}:{os.environ['LANGFUSE_SECRET_KEY']}"
    headers = {
        "Authorization": f"Basic {b64encode(keys.encode()).decode()}",
        "x-langfuse-ingestion-version": "4",
    }
    return OTLPSpanExporter(f"{base_url.rstrip('/')}/api/public/otel/v1/traces", headers=headers)


def setup(agent: str) -> None:
    """Trace this process under the agent's name. Call it before you make an agent."""
    # With these, Strands writes readable messages, and counts tokens once: on the model call, not the agent.
    opt_ins = [
        os.environ.get("OTEL_SEMCONV_STABILITY_OPT_IN", ""),
        "gen_ai_latest_experimental",
        "gen_ai_span_attributes_only",
        "gen_ai_usage_on_model_spans_only",
    ]
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = ",".join(opt_ins)

    provider = QuietProvider(resource=Resource.create({"service.name": agent}))
    provider.add_span_processor(LabelSpans(agent))
    if os.environ.get("LANGFUSE_PUBLIC_KEY") and os.environ.get("LANGFUSE_SECRET_KEY"):
        provider.add_span_processor(BatchSpanProcessor(langfuse_exporter()))
    if os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT"):  # This is any other backend.
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
