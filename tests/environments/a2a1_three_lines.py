"""A client and a server on a2a-sdk 1.x, traced by onetree's three lines: `serve PORT` or `call URL`."""

import asyncio
import sys

import uvicorn
from a2a import helpers, types
from a2a.client import create_client
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from opentelemetry import trace
from starlette.applications import Starlette

import onetree

tracer = trace.get_tracer("peer")


class Echo(AgentExecutor):
    async def execute(self, request, event_queue):
        await event_queue.enqueue_event(helpers.new_task_from_user_message(request.message))
        updater = TaskUpdater(event_queue, request.task_id, request.context_id)
        with tracer.start_as_current_span("invoke_agent echo"):
            await updater.add_artifact([helpers.new_text_part(f"You said: {request.get_user_input()}")])
        await updater.complete()

    async def cancel(self, request, event_queue):
        await TaskUpdater(event_queue, request.task_id, request.context_id).cancel()


def serve(port):
    url = f"http://127.0.0.1:{port}/"
    card = types.AgentCard(
        name="echo",
        capabilities=types.AgentCapabilities(streaming=True),
        supported_interfaces=[
            types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
        ],
    )
    handler = DefaultRequestHandler(agent_executor=Echo(), task_store=InMemoryTaskStore(), agent_card=card)
    app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
    uvicorn.run(onetree.instrument_app(app), port=int(port))


async def call(url):
    with onetree.session("chat-1", user="reader"), tracer.start_as_current_span("invoke_agent caller"):
        client = await create_client(url)
        message = helpers.new_text_message("Hello", role=types.Role.ROLE_USER)
        async for event in client.send_message(types.SendMessageRequest(message=message)):
            print(helpers.get_artifact_text(event.artifact_update.artifact), end="")


if sys.argv[1] == "serve":
    onetree.setup("echo")
    serve(sys.argv[2])
else:
    onetree.setup("caller")
    asyncio.run(call(sys.argv[2]))
