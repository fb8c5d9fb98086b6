"""Has tracing of its own, and calls one of our children: `own_tracing.py URL BEFORE AFTER`.

BEFORE and AFTER name what it starts before `onetree.setup` and after it.
"""

import asyncio
import sys

import httpx
from opentelemetry import trace

import onetree


def start(name):
    if name == "strands":
        from strands.telemetry import StrandsTelemetry

        StrandsTelemetry().setup_otlp_exporter()
    elif name == "langfuse":
        import langfuse

        langfuse.Langfuse(should_export_span=onetree.should_export_span)
    elif name == "adot":
        from opentelemetry.instrumentation.auto_instrumentation import initialize

        initialize(swallow_exceptions=False)
    elif name == "onetree":
        onetree.setup("twice")


def session():
    if before == "langfuse":
        import langfuse

        return langfuse.propagate_attributes(session_id="s 1", user_id="u", as_baggage=True)
    return onetree.session("s 1", user="u")


async def ask():
    message = {"role": "user", "messageId": "1", "parts": [{"kind": "text", "text": "password=hunter22"}]}
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
    async with httpx.AsyncClient() as http:
        await http.post(url, json=call)


url, before, after = sys.argv[1:]
start(before)
onetree.setup("app")
start(after)
with session(), trace.get_tracer("app").start_as_current_span("work") as span:
    print(f"{span.get_span_context().trace_id:032x}")
    asyncio.run(ask())
