"""What `bindings_peer.py` needs of a2a-sdk 0.3."""

from base64 import b64encode

from a2a import types, utils
from a2a.client import ClientConfig, ClientFactory
from a2a.grpc import a2a_pb2_grpc
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import InMemoryTaskStore

new_task = utils.new_task
_FILE = types.FileWithBytes(bytes=b64encode(b"\xff" * 300).decode(), mime_type="image/png")
ATTACHED = [types.Part(types.DataPart(data={"city": "Oslo"})), types.Part(types.FilePart(file=_FILE))]


def text(words):
    return types.Part(types.TextPart(text=words))


def serve(executor, url, rpc, target):
    card = types.AgentCard(
        name="echo",
        description="Says it again.",
        version="1",
        url=f"{url}/",
        capabilities=types.AgentCapabilities(streaming=True),
        default_input_modes=["text"],
        default_output_modes=["text"],
        skills=[],
        additional_interfaces=[
            types.AgentInterface(url=f"{url}/rest", transport="HTTP+JSON"),
            types.AgentInterface(url=target, transport="GRPC"),
        ],
    )
    handler = DefaultRequestHandler(executor, InMemoryTaskStore())
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(card, handler), rpc)
    app = A2AStarletteApplication(card, handler).build()
    app.mount("/rest", A2ARESTFastAPIApplication(card, handler).build())
    return app


class Agent:
    @classmethod
    async def connect(cls, url, binding, channel, streaming):
        config = ClientConfig(streaming, supported_transports=[binding], grpc_channel_factory=channel)
        agent = cls()
        agent.client = await ClientFactory.connect(url, client_config=config)
        return agent

    async def send(self, question, wait=True):
        message = types.Message(role="user", message_id=question, parts=[text(question)])
        configuration = types.MessageSendConfiguration(blocking=wait)
        async for task, _ in self.client.send_message(message, configuration=configuration):
            yield task.id

    async def get(self, task_id):
        return _state(await self.client.get_task(types.TaskQueryParams(id=task_id)))

    async def cancel(self, task_id):
        return _state(await self.client.cancel_task(types.TaskIdParams(id=task_id)))


def _state(task):
    return f"TASK_STATE_{task.status.state.name.upper()}"
