"""What `bindings_peer.py` needs of a2a-sdk 1.x."""

from a2a import helpers, plugins, types
from a2a.client import ClientConfig, create_client
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import a2a_pb2_grpc
from starlette.applications import Starlette

text, new_task = helpers.new_text_part, helpers.new_task_from_user_message
ATTACHED = [helpers.new_data_part({"city": "Oslo"}), types.Part(raw=b"\xff" * 300, media_type="image/png")]


def switch_on_plugin():
    from a2a.plugins.otel import OpenTelemetryPlugin

    plugins.set_global(plugins.sequential(OpenTelemetryPlugin()))


def serve(executor, url, rpc, target):
    addresses = {"JSONRPC": f"{url}/", "HTTP+JSON": f"{url}/rest", "GRPC": target}
    card = types.AgentCard(
        name="echo",
        capabilities=types.AgentCapabilities(streaming=True),
        supported_interfaces=[
            types.AgentInterface(url=address, protocol_binding=binding, protocol_version="1.0")
            for binding, address in addresses.items()
        ],
    )
    handler = DefaultRequestHandler(agent_executor=executor, task_store=InMemoryTaskStore(), agent_card=card)
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), rpc)
    rest = create_rest_routes(handler, path_prefix="/rest")
    return Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/"), *rest])


class Agent:
    @classmethod
    async def connect(cls, url, binding, channel, streaming):
        config = ClientConfig(streaming, supported_protocol_bindings=[binding], grpc_channel_factory=channel)
        agent = cls()
        agent.client = await create_client(url, client_config=config)
        return agent

    async def send(self, question, wait=True):
        message = helpers.new_text_message(question, role=types.Role.ROLE_USER)
        request = types.SendMessageRequest(message=message, configuration={"return_immediately": not wait})
        async for event in self.client.send_message(request):
            yield event.task.id

    async def get(self, task_id):
        return types.TaskState.Name(
            (await self.client.get_task(types.GetTaskRequest(id=task_id))).status.state
        )

    async def cancel(self, task_id):
        task = await self.client.cancel_task(types.CancelTaskRequest(id=task_id))
        return types.TaskState.Name(task.status.state)
