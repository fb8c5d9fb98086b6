"""An agent or a caller on a2a-sdk 1.x, for `rivals.py`: `python rivals_agent.py SIDE TRACING PORT`.

The agent makes four spans, and streams as many words as the question asks for. For a blank line on standard
input, either side exports what is pending and prints its CPU seconds. For any other, the caller asks that.
"""

import asyncio
import itertools
import json
import os
import sys
import threading
import time

import uvicorn
from a2a import helpers, types
from a2a.client import ClientConfig, create_client
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from opentelemetry import trace
from starlette.applications import Starlette

SIDE, TRACING, PORT = sys.argv[1:]
URL = f"http://127.0.0.1:{PORT}"

AGENT = {"gen_ai.operation.name": "invoke_agent"}
TOOL = {"gen_ai.operation.name": "execute_tool"}
TURN = {"role": "user", "parts": [{"type": "text", "content": "What is on the shelf today? " * 20}]}
HISTORY = json.dumps([TURN] * 8)

tracer = trace.get_tracer("shop")
serials = itertools.count()
"""Each history and each answer gets one, since onetree does not mask a text that it has seen again."""


def model_call():
    history = HISTORY.replace("today", f"on day {next(serials)}", 1)
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": history,
        "gen_ai.usage.input_tokens": 100,
    }


class Talker(AgentExecutor):
    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(helpers.new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.start_work()
        with tracer.start_as_current_span("invoke_agent shop", attributes=AGENT):
            tracer.start_span("chat", attributes=model_call()).end()
            tracer.start_span("execute_tool count", attributes=TOOL).end()
            with tracer.start_as_current_span("chat", attributes=model_call()):
                serial = next(serials)
                for number in range(int(context.get_user_input())):
                    part = helpers.new_text_part(f"word{serial} ")
                    await updater.add_artifact([part], artifact_id="answer", append=number > 0)
        await updater.complete()

    async def cancel(self, context, event_queue):
        raise NotImplementedError


def trace_with_the_plugin():
    from a2a import plugins
    from a2a.plugins.otel import OpenTelemetryPlugin
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(os.environ["LANGFUSE_BASE_URL"])))
    trace.set_tracer_provider(provider)
    plugins.set_global(plugins.sequential(OpenTelemetryPlugin()))


def report_cpu():
    if TRACING != "none":
        trace.get_tracer_provider().force_flush()
    print(time.process_time(), flush=True)


def serve():
    card = types.AgentCard(
        name="shop",
        description="Talks.",
        version="1",
        default_input_modes=["text"],
        default_output_modes=["text"],
        skills=[types.AgentSkill(id="talk", name="talk", description="Talks.", tags=["talk"])],
        capabilities=types.AgentCapabilities(streaming=True),
        supported_interfaces=[
            types.AgentInterface(url=URL, protocol_binding="JSONRPC", protocol_version="1.0")
        ],
    )
    handler = DefaultRequestHandler(agent_executor=Talker(), task_store=InMemoryTaskStore(), agent_card=card)
    app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
    if TRACING == "onetree":
        onetree.instrument_app(app)
    options = {"port": int(PORT), "log_level": "error"}
    threading.Thread(target=uvicorn.run, args=[app], kwargs=options, daemon=True).start()
    for _ in sys.stdin:
        report_cpu()


async def call():
    client = await create_client(URL, client_config=ClientConfig(streaming=True))
    for line in sys.stdin:
        if line.isspace():
            report_cpu()
            continue
        message = helpers.new_text_message(line.strip(), role=types.Role.ROLE_USER)
        with tracer.start_as_current_span("invoke_agent buyer", attributes=AGENT):
            events = [event async for event in client.send_message(types.SendMessageRequest(message=message))]
        print(sum(event.HasField("artifact_update") for event in events), flush=True)


if TRACING == "onetree":
    import onetree

    onetree.setup(SIDE)
elif TRACING == "plugin":
    trace_with_the_plugin()

if SIDE == "agent":
    serve()
else:
    asyncio.run(call())
