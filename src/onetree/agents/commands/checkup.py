"""The application's part of `onetree doctor`. Each check returns what is well, or raises a `Problem`."""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from urllib.parse import urlsplit

import httpx
from strands import Agent, tool
from strands.multiagent.a2a import A2AServer

from onetree.agents.commands.children import is_listening
from onetree.agents.delegation.cards import Absent, NoCard
from onetree.agents.delegation.connection import connect, read_body, respond
from onetree.agents.delegation.remote import RemoteAgent
from onetree.agents.models import explain, load_model
from onetree.agents.offline import OfflineModel
from onetree.agents.serving.export_status import EXPORT_PATH, export_status
from onetree.agents.serving.strands_server import prompt_reader
from onetree.agents.storage.database import Database
from onetree.agents.turn import Progress, showing_waits
from onetree.errors import Problem
from onetree.settings import Settings
from onetree.tracing.a2a_wire.errors import CallError
from onetree.tracing.a2a_wire.responses import json_object
from onetree.urls import is_loopback, origin

_TRIAL = 'Call search_docs with the query "hooks". Then say OK and nothing else.'


def checks(settings: Settings) -> Iterator[tuple[str, Callable[[], str]]]:
    yield "model", lambda: asyncio.run(_model(settings))
    for url in settings.agent_urls:
        yield "child", lambda url=url: asyncio.run(_child(url, settings))  # type: ignore[misc]
    yield "serving", _serving
    yield "database", lambda: asyncio.run(_database(settings))


def _serving() -> str:
    server = A2AServer(agent_factory=lambda _: Agent(description="A trial.", model=OfflineModel()))
    prompt_reader(server)
    return "Strands' A2AServer is as StrandsService expects."


async def _model(settings: Settings) -> str:
    model = load_model()
    if settings.model == "offline":
        return "The offline model needs no key, and is not an LLM. Set ONETREE_MODEL to use one."
    queries = []

    @tool
    def search_docs(query: str) -> str:
        """Search the documentation."""
        queries.append(query)
        return "Hooks are callbacks."

    # The second call matters too, since a server may take a tool and still refuse its result.
    agent = Agent(model=model, tools=[search_docs], callback_handler=None)
    try:
        with showing_waits(_WaitsOnScreen(), settings.model):
            await agent.invoke_async(_TRIAL, limits={"turns": 2})
    except Exception as error:
        raise Problem(explain(error)) from error
    if not queries:
        raise Problem(
            f"{settings.model} answers, but did not call the tool that it was told to call. "
            "The agents need tools: turn tool calling on in its server, or set another ONETREE_MODEL."
        )
    return f"{settings.model} answers, and calls tools."


class _WaitsOnScreen:
    def text(self, chunk: str) -> None:
        pass

    def progress(self, update: Progress) -> None:
        if sys.stderr.isatty():
            print(f"{update.agent}: {update.note}", file=sys.stderr)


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
    answers = f"{child.name} answers at {url}"
    ours = export_status(settings)["langfuse"]
    if not ours:
        return f"{answers}."
    theirs = await _export_of(url, settings)
    if theirs is None or theirs["langfuse"] == ours:
        return f"{answers}."
    if theirs.get("otlp") and not theirs["langfuse"]:
        return f"{answers}. It sends its spans to an OTLP endpoint, which must pass them on to Langfuse."
    if theirs["langfuse"]:
        how = "with the keys of another Langfuse project"
    else:
        how = "without the Langfuse keys"
    raise Problem(f"{answers}, but was started {how}. Restart the children, so that they read the keys.")


async def _export_of(url: str, settings: Settings) -> dict[str, object] | None:
    """None if the child does not say, as one that onetree does not serve."""
    base = urlsplit(url)
    address = base._replace(path=base.path.rstrip("/") + EXPORT_PATH).geturl()
    with suppress(CallError, httpx.HTTPError, ValueError, TimeoutError):
        async with (
            asyncio.timeout(5),
            connect(url, settings.token, None) as http,
            respond(http, "GET", address, busy_timeout=0) as response,
        ):
            status = json_object(await read_body(response, 1000))
        if "langfuse" in status:
            return status
    return None


async def _database(settings: Settings) -> str:
    database = Database(settings)
    async with database.opened():
        url = database.engine.url
        if not url.database:
            raise Problem(f"Cannot write in {settings.home}. Set ONETREE_HOME to a folder of your own.")
        return f"Conversations are in {url.database if database.engine.name == 'sqlite' else url}."
