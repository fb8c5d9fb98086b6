"""A peer on a2a-sdk 1.x, traced by that SDK's own plugin. It runs in `.venv-a2a1`, and does not use onetree.

`call URL QUESTION...` asks in one task, and prints what came of it. `serve PORT` serves three agents:
`/both` speaks 0.3 as well, `/new` only 1.0, and `/mislabelled` only 1.0 with 0.3 on its card.
"""

import asyncio
import json
import sys

import uvicorn
from a2a import helpers, plugins, types
from a2a.client import create_client
from a2a.plugins.otel import OpenTelemetryPlugin
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from opentelemetry import baggage, context, propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from starlette.applications import Starlette
from starlette.routing import Mount


class StampSession(SpanProcessor):
    def on_start(self, span, parent_context=None):
        span.set_attributes({key: value for key, value in baggage.get_all().items() if key.endswith(".id")})


class Echo(AgentExecutor):
    async def execute(self, request, event_queue):
        await event_queue.enqueue_event(helpers.new_task_from_user_message(request.message))
        updater = TaskUpdater(event_queue, request.task_id, request.context_id)
        with tracer.start_as_current_span("invoke_agent echo"):
            await updater.add_artifact([helpers.new_text_part(f"You said: {request.get_user_input()}")])
        await updater.complete()

    async def cancel(self, request, event_queue):
        await TaskUpdater(event_queue, request.task_id, request.context_id).cancel()


def agent(url, versions, compatible):
    card = types.AgentCard(
        name="echo",
        description="Repeats the question.",
        version="1",
        capabilities=types.AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[types.AgentSkill(id="echo", name="Echo", description="Repeats.", tags=["echo"])],
        supported_interfaces=[
            types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=v) for v in versions
        ],
    )
    handler = DefaultRequestHandler(agent_executor=Echo(), task_store=InMemoryTaskStore(), agent_card=card)
    return [
        *create_agent_card_routes(card),
        *create_jsonrpc_routes(handler, "/", enable_v0_3_compat=compatible),
    ]


def serve(port):
    agents = {"both": (["1.0", "0.3"], True), "new": (["1.0"], False), "mislabelled": (["1.0", "0.3"], False)}
    app = Starlette(
        routes=[
            Mount(f"/{name}", routes=agent(f"http://127.0.0.1:{port}/{name}/", *how))
            for name, how in agents.items()
        ]
    )

    async def with_baggage(scope, receive, send):
        """The plugin takes the parent span from the headers, but leaves the baggage there."""
        context.attach(
            propagate.extract({k.decode(): v.decode() for k, v in scope["headers"] if k == b"baggage"})
        )
        await app(scope, receive, send)

    uvicorn.run(with_baggage, port=int(port), lifespan="off")


async def call(url, *questions):
    client, task_id, states, answer = await create_client(url), None, [], ""
    context.attach(baggage.set_baggage("session.id", "from-1.0"))
    with tracer.start_as_current_span("invoke_agent caller") as root:
        for question in questions:
            message = helpers.new_text_message(question, task_id=task_id, role=types.Role.ROLE_USER)
            async for event in client.send_message(types.SendMessageRequest(message=message)):
                task_id = task_id or event.task.id
                answer += helpers.get_artifact_text(event.artifact_update.artifact)
            states.append(types.TaskState.Name(event.status_update.status.state))
    print(json.dumps({"trace_id": f"{root.context.trace_id:032x}", "states": states, "answer": answer}))


provider = TracerProvider()
provider.add_span_processor(StampSession())
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("peer")
plugins.set_global(plugins.sequential(OpenTelemetryPlugin()))

if sys.argv[1] == "serve":
    serve(sys.argv[2])
else:
    asyncio.run(call(*sys.argv[2:]))
