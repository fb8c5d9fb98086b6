"""The child that `overhead.py` measures: `python overhead_child.py SERVER TRACING PORT`.

Its model calls one tool and then says as many words as the question asks for. For each line on standard
input it exports what is pending, and prints the CPU seconds that it has used.
"""

import asyncio
import itertools
import os
import sys
import threading
import time

import uvicorn
from fastapi import FastAPI
from opentelemetry import trace
from strands import Agent, tool
from strands.multiagent.a2a import A2AServer

from onetree.agents.offline import OfflineModel
from onetree.agents.serving import StrandsService

SERVER, TRACING, PORT = sys.argv[1], sys.argv[2], int(sys.argv[3])

serials = itertools.count()
"""Each passage and each answer gets one, since onetree does not mask a text that it has seen again."""


@tool
async def search_docs(query: str) -> str:
    """Search the documentation."""
    return f"Passage {next(serials)} of the documentation, about as long as one line of it is. " * 20


class Talker(OfflineModel):
    async def stream(self, messages, *args, **kwargs):
        yield {"messageStart": {"role": "assistant"}}
        if len(messages) == 1:
            yield {"contentBlockStart": {"start": {"toolUse": {"name": "search_docs", "toolUseId": "1"}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": '{"query": "tools"}'}}}}
        else:
            word = f"word{next(serials)} "
            for _ in range(int(messages[0]["content"][0]["text"])):
                yield {"contentBlockDelta": {"delta": {"text": word}}}
                await asyncio.sleep(0)
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if len(messages) == 1 else "end_turn"}}
        usage = {"inputTokens": 100, "outputTokens": 20, "totalTokens": 120}
        yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 1}}}


def trace_the_stock_way(app):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware
    from opentelemetry.instrumentation.starlette import StarletteInstrumentor
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from strands.telemetry import StrandsTelemetry

    class DropByName(BatchSpanProcessor):
        def on_end(self, span):
            if not span.name.startswith("a2a.") and not span.name.endswith((" http send", " http receive")):
                super().on_end(span)

    provider = StrandsTelemetry().tracer_provider
    if TRACING == "langfuse":
        from langfuse import Langfuse

        Langfuse()
    else:
        processor = DropByName if TRACING == "by-name" else BatchSpanProcessor
        exporter = OTLPSpanExporter(os.environ["LANGFUSE_BASE_URL"])
        provider.add_span_processor(processor(exporter, max_queue_size=100_000))  # so that it drops none
    if TRACING == "switches":
        app.add_middleware(OpenTelemetryMiddleware, exclude_spans=["receive", "send"])
    else:
        StarletteInstrumentor.instrument_app(app)


def create_app(address=None):
    def create_agent(context_id):
        return Agent(
            name="child", description="Talks.", model=Talker(), tools=[search_docs], callback_handler=None
        )

    server = A2AServer(agent_factory=create_agent, port=PORT, enable_a2a_compliant_streaming=True)
    if address:
        service = StrandsService(server, address)
        app = FastAPI(lifespan=service.lifespan)
        app.mount("/", service.guard(server.to_fastapi_app()))
    else:
        app = FastAPI()
        app.mount("/", server.to_fastapi_app())
    if TRACING == "onetree":
        import telemetry

        telemetry.setup_telemetry("child", role="child")
        telemetry.instrument(app)
    elif TRACING != "none":
        trace_the_stock_way(app)
    return app


def report_cpu():
    for _ in sys.stdin:
        if TRACING != "none":
            trace.get_tracer_provider().force_flush()
        print(time.process_time(), flush=True)
    os._exit(0)


threading.Thread(target=report_cpu, daemon=True).start()
if SERVER == "onetree":
    from onetree.agents.serving.server import serve

    serve(create_app, "127.0.0.1", PORT)
else:
    uvicorn.run(create_app(), port=PORT, log_level="error")
