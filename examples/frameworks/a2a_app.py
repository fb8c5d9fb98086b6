"""Serves a function as an A2A agent with a2a-sdk 1.x, for the frameworks that bring no A2A server."""

from collections.abc import AsyncIterator, Callable

from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from starlette.applications import Starlette

Answer = Callable[[str], AsyncIterator[str]]
"""Takes a question, and yields the answer in pieces."""


class Executor(AgentExecutor):
    def __init__(self, answer: Answer) -> None:
        self._answer = answer

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message, "The SDK executes only requests that have a message."
        task = context.current_task or new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater, is_first = TaskUpdater(event_queue, task.id, task.context_id), True
        await updater.start_work()
        async for piece in self._answer(context.get_user_input()):
            await updater.add_artifact([new_text_part(piece)], artifact_id="answer", append=not is_first)
            is_first = False
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id or "", context.context_id or "").cancel()


def a2a_app(name: str, port: int, answer: Answer) -> Starlette:
    about = "Explains the words of tracing."
    url = f"http://127.0.0.1:{port}/"
    card = AgentCard(
        name=name,
        description=about,
        version="1",
        supported_interfaces=[AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="explain", name="Explain", description=about, tags=["tracing"])],
    )
    handler = DefaultRequestHandler(Executor(answer), InMemoryTaskStore(), card)
    return Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
