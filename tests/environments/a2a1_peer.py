"""A peer on a2a-sdk 1.x, traced by that SDK's own plugin. It runs in `.venv-a2a1`, and does not use onetree.

`serve PORT` serves one agent for each entry of `AGENTS`.
`call URL BINDING TOKEN WEBHOOK` takes one task through every method, and prints what came of each.
"""

import asyncio
import json
import sys

import httpx
import uvicorn
from a2a import helpers, plugins, types
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.plugins.otel import OpenTelemetryPlugin
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.utils.errors import TaskNotCancelableError
from google.protobuf.json_format import MessageToDict
from opentelemetry import baggage, context, propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from starlette.applications import Starlette
from starlette.routing import Mount

AGENTS = {
    # The path: the binding, the version on the card, and whether 0.3 is served.
    "jsonrpc-1.0": ("JSONRPC", "1.0", False),
    "http-1.0": ("HTTP+JSON", "1.0", False),
    "jsonrpc-0.3": ("JSONRPC", "0.3", True),
    "http-0.3": ("HTTP+JSON", "0.3", True),
    "mislabelled": ("JSONRPC", "0.3", False),
}


class StampSession(SpanProcessor):
    def on_start(self, span, parent_context=None):
        span.set_attributes({key: value for key, value in baggage.get_all().items() if key.endswith(".id")})


class Echo(AgentExecutor):
    async def execute(self, request, event_queue):
        if not request.current_task:
            await event_queue.enqueue_event(helpers.new_task_from_user_message(request.message))
        updater = TaskUpdater(event_queue, request.task_id, request.context_id)
        await updater.start_work()
        if (said := request.get_user_input()) == "vague":
            return await updater.requires_input(helpers.new_text_message("Which part?"))
        await asyncio.sleep({"slow": 0.6, "forever": 600}.get(said, 0))
        with tracer.start_as_current_span("invoke_agent echo"):
            data, text = helpers.new_data_part({"prime": True}), helpers.new_text_part(f"You said: {said}")
            await updater.add_artifact([data if said == "data" else text])
        await updater.complete()

    async def cancel(self, request, event_queue):
        print("canceled", flush=True)
        await TaskUpdater(event_queue, request.task_id, request.context_id).cancel()


def agent(url, binding, version, compatible):
    card = types.AgentCard(
        name="echo",
        description="Repeats the question.",
        capabilities=types.AgentCapabilities(streaming=True),
        supported_interfaces=[
            types.AgentInterface(url=f"{url}/a2a", protocol_binding=binding, protocol_version=version)
        ],
    )
    handler = DefaultRequestHandler(agent_executor=Echo(), task_store=InMemoryTaskStore(), agent_card=card)
    if binding == "JSONRPC":
        routes = create_jsonrpc_routes(handler, "/a2a", enable_v0_3_compat=compatible)
    else:
        routes = [Mount("/a2a", routes=create_rest_routes(handler, enable_v0_3_compat=compatible))]
    return [*create_agent_card_routes(card), *routes]


def serve(port):
    base = f"http://127.0.0.1:{port}"
    app = Starlette(
        routes=[Mount(f"/{name}", routes=agent(f"{base}/{name}", *how)) for name, how in AGENTS.items()]
    )

    async def with_baggage(scope, receive, send):
        """The plugin takes the parent span from the headers, but leaves the baggage there."""
        context.attach(
            propagate.extract({k.decode(): v.decode() for k, v in scope["headers"] if k == b"baggage"})
        )
        await app(scope, receive, send)

    uvicorn.run(with_baggage, port=int(port), lifespan="off")


async def call(url, binding, token, webhook):
    http = httpx.AsyncClient(headers={"authorization": f"Bearer {token}"}, timeout=60)
    card = await A2ACardResolver(http, url).get_agent_card()
    client = await create_client(card, ClientConfig(httpx_client=http, supported_protocol_bindings=[binding]))
    told = {"securitySchemes": MessageToDict(card)["securitySchemes"]}

    async def send(text, task_id=None):
        message = helpers.new_text_message(text, task_id=task_id, role=types.Role.ROLE_USER)
        return await all_of(client.send_message(types.SendMessageRequest(message=message)))

    context.attach(baggage.set_baggage("session.id", "from-1.0"))
    with tracer.start_as_current_span("invoke_agent caller") as root:
        told["traceId"] = f"{root.context.trace_id:032x}"
        told["asked"] = await send("vague")
        task_id, context_id = map(told["asked"][0]["task"].get, ("id", "contextId"))

        create = client.create_task_push_notification_config
        kept = await create(types.TaskPushNotificationConfig(task_id=task_id, url=webhook))
        await create(types.TaskPushNotificationConfig(task_id=task_id, url=webhook, id="other"))
        other = types.DeleteTaskPushNotificationConfigRequest(task_id=task_id, id="other")
        await client.delete_task_push_notification_config(other)
        one = types.GetTaskPushNotificationConfigRequest(task_id=task_id, id=kept.id)
        told["webhook"] = (await client.get_task_push_notification_config(one)).url
        every = types.ListTaskPushNotificationConfigsRequest(task_id=task_id)
        told["webhooks"] = len((await client.list_task_push_notification_configs(every)).configs)

        subscription = client.subscribe(types.SubscribeToTaskRequest(id=task_id))
        first = MessageToDict(await anext(subscription))
        await send("hooks", task_id)
        told["subscribed"] = [first, *await all_of(subscription)]

        told["got"] = MessageToDict(await client.get_task(types.GetTaskRequest(id=task_id)))
        listed = await client.list_tasks(types.ListTasksRequest(context_id=context_id))
        told["listed"] = [task.id for task in listed.tasks]
        try:
            await client.cancel_task(types.CancelTaskRequest(id=task_id))
        except TaskNotCancelableError as error:
            told["refused"] = str(error)
    print(json.dumps(told))


async def all_of(events):
    return [MessageToDict(event) async for event in events]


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
