"""The application's part of `onetree doctor`. Each check returns what is well, or raises a `Problem`."""

import asyncio
from collections.abc import Callable, Iterator

from strands import Agent
from strands.multiagent.a2a import A2AServer

from onetree.agents.commands.children import is_listening
from onetree.agents.delegation.cards import Absent, NoCard
from onetree.agents.delegation.remote import RemoteAgent
from onetree.agents.models import explain, load_model
from onetree.agents.models.offline import OfflineModel
from onetree.agents.storage.database import Database
from onetree.agents.strands_runtime.patches import stock_parts
from onetree.errors import Problem
from onetree.settings import Settings
from onetree.tracing.patches import langchain
from onetree.urls import is_loopback, origin


def checks(settings: Settings) -> Iterator[tuple[str, Callable[[], str]]]:
    yield "model", lambda: asyncio.run(_model(settings))
    for url in settings.agent_urls:
        yield "child", lambda url=url: asyncio.run(_child(url, settings))  # type: ignore[misc]
    yield "database", lambda: asyncio.run(_database(settings))


def apply_patches() -> None:
    """Try the patches that only the application uses, so that their state can be listed."""
    stock_parts(A2AServer(agent_factory=lambda _: Agent(description="A trial.", model=OfflineModel())))
    langchain.adapt()


async def _model(settings: Settings) -> str:
    model = load_model()
    if settings.model == "offline":
        return "The offline model needs no key, and is not an LLM. Set ONETREE_MODEL to use one."
    try:
        async with asyncio.timeout(60):
            async for _ in model.stream(
                [{"role": "user", "content": [{"text": "Say OK and nothing else."}]}]
            ):
                pass
    except Exception as error:
        raise Problem(explain(error)) from error
    return f"{settings.model} answers."


async def _child(url: str, settings: Settings) -> str:
    child = RemoteAgent(url, token=settings.token)
    try:
        await child.discover()
    except (Absent, NoCard) as problem:
        _, host, port = origin(url)
        if is_loopback(host) and is_listening(host, port):
            raise Problem(
                f"Port {port} is in use by something else. Stop it, or set ONETREE_AGENT_URLS."
            ) from problem
        raise
    await child.check_access()
    return f"{child.name} answers at {url}."


async def _database(settings: Settings) -> str:
    database = Database(settings)
    async with database.opened():
        if not (url := database.engine.url).database:
            raise Problem(f"Cannot write in {settings.home}. Set ONETREE_HOME to a folder of your own.")
        return f"Conversations are in {url.database if database.engine.name == 'sqlite' else url}."
