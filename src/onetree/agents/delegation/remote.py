"""One configured child, as the parent sees it: its card, and a streamed call that can be picked up again."""

import asyncio
import re
import ssl
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Self

import httpx
from a2a.client import Client, ClientConfig, ClientEvent, ClientFactory
from a2a.client.errors import A2AClientError, A2AClientHTTPError, A2AClientJSONRPCError, A2AClientTimeoutError
from a2a.types import (
    AgentCard,
    JSONRPCErrorResponse,
    Message,
    Part,
    Role,
    Task,
    TaskIdParams,
    TaskQueryParams,
    TaskState,
    TextPart,
)
from a2a.utils import get_text_parts
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH

from onetree.agents.storage.tasks import RUNNING
from onetree.agents.translation.client import client_for
from onetree.agents.translation.interfaces import Interface, choose_interface
from onetree.errors import Problem
from onetree.tracing.hops.client import deadline
from onetree.urls import is_loopback, origin

_CARD_TIMEOUT, _CANCEL_TIMEOUT, _ID_TIMEOUT = 10, 3, 1
_RETRY_DELAYS = (0.1, 0.5)
"""Before each try to pick up a broken stream. A try that gets through starts the count again."""
_AGENTCORE_URL = re.compile(r"/runtimes/.+/invocations/?$")
_AGENTCORE_SESSION = "X-Amzn-Bedrock-AgentCore-Runtime-Session-Id"
# These are the error codes for "method not found" and "version not supported".
_WRONG_VERSION = (-32601, -32009)
# A card of 1.0 leaves out what is empty.
_EMPTY_CARD = {"description": "", "version": "", "capabilities": {}, "skills": []}


class Absent(Problem):
    def __init__(self, *urls: str) -> None:
        super().__init__(
            f"No agent answers at {' or '.join(urls)}. Run `make run-children`, or check ONETREE_AGENT_URLS."
        )
        self.urls = urls


def in_brief(problems: Sequence[object]) -> str:
    """The problems among `problems`, with all absent agents in one sentence."""
    absent = [url for each in problems if isinstance(each, Absent) for url in each.urls]
    others = [each for each in problems if isinstance(each, Problem) and not isinstance(each, Absent)]
    return " ".join(map(str, [Absent(*absent), *others] if absent else others))


@dataclass
class Reply:
    state: TaskState
    text: str = ""
    """The answer so far."""
    note: str = ""
    """What the child says about the state: its progress, its question, or why it failed."""
    task_id: str | None = None
    context_id: str | None = None

    @classmethod
    def of(cls, result: Task | Message) -> Self:
        if isinstance(result, Message):
            return cls(TaskState.completed, _text(result), context_id=result.context_id)
        text = "\n\n".join("".join(get_text_parts(artifact.parts)) for artifact in result.artifacts or ())
        return cls(result.status.state, text, _text(result.status.message), result.id, result.context_id)


class RemoteAgent:
    def __init__(self, url: str, *, token: str | None = None, timeout: float = 600) -> None:
        self.url, self._token, self._timeout = url, token, timeout
        self.card: AgentCard | None = None
        self.interface: Interface | None = None

    @property
    def name(self) -> str:
        return self.card.name if self.card else self.url

    async def discover(self) -> AgentCard:
        try:
            async with self._http(_CARD_TIMEOUT) as http:
                response = (await http.get(self.url + AGENT_CARD_WELL_KNOWN_PATH)).raise_for_status()
            interface = choose_interface(found := response.json(), self.url)
            read = {key: found[key] for key in ("name", *_EMPTY_CARD) if key in found}
            modes = {"defaultInputModes": [], "defaultOutputModes": []}
            card = AgentCard.model_validate(_EMPTY_CARD | modes | read | {"url": interface.url})
        except httpx.TransportError as error:
            raise Absent(self.url) from error
        except (httpx.HTTPError, ValueError, RecursionError) as error:
            raise Problem(f"{self.url} has no A2A agent card. Check ONETREE_AGENT_URLS.") from error
        self.card, self.interface = card, interface
        return card

    async def check_access(self) -> None:
        """Ask for a task that does not exist, which tries the token and starts no work."""
        call = {"jsonrpc": "2.0", "id": 1, "method": "tasks/get", "params": {"id": uuid.uuid4().hex}}
        card = self.card or await self.discover()
        try:
            async with self._http(_CARD_TIMEOUT) as http:
                response = await http.post(card.url, json=call)
            if response.is_error:
                raise A2AClientHTTPError(response.status_code, response.reason_phrase)
        except (A2AClientError, httpx.HTTPError) as error:
            raise Problem(self._explain(error)) from error

    async def ask(
        self, text: str, context_id: str | None, task_id: str | None, on_status: Callable[[str], None]
    ) -> Reply:
        """Send a message and follow its task until that ends or asks back. Giving up cancels the task."""
        card, headers = self.card or await self.discover(), {}
        # On AgentCore, only calls of the same session reach the same machine.
        if _AGENTCORE_URL.search(self.url):
            context_id = headers[_AGENTCORE_SESSION] = context_id or str(uuid.uuid4())
        message = Message(
            role=Role.user,
            parts=[Part(root=TextPart(text=text))],
            message_id=uuid.uuid4().hex,
            context_id=context_id,
            task_id=task_id,
        )
        async with self._http(None) as http:
            http.headers.update(headers)
            http.event_hooks["response"].append(_raise_refusal)
            call = _Call(ClientFactory(ClientConfig(httpx_client=http)).create(card), on_status)
            try:
                return await call.follow(message, self._timeout)
            except asyncio.CancelledError:
                await call.cancel()
                raise
            except TimeoutError as error:
                await call.cancel()
                raise Problem(
                    f"{self.name} did not answer within {self._timeout:g} s. "
                    "Raise ONETREE_AGENT_TIMEOUT to wait longer."
                ) from error
            except (A2AClientError, httpx.HTTPError, ValueError) as error:
                raise Problem(self._explain(error)) from error

    def _explain(self, error: Exception) -> str:
        if isinstance(error, A2AClientJSONRPCError) and error.error.code in _WRONG_VERSION:
            return f"{self.name} refused {self.interface}, which its card offers. Correct its card."
        if isinstance(error, A2AClientJSONRPCError):
            return f"{self.name} refused the message: {error.error.message}"
        if isinstance(error, A2AClientHTTPError) and error.status_code in (401, 403):
            return f"{self.name} refused the token. Give both sides the same ONETREE_TOKEN."
        if _is_broken(error):
            return f"The connection to {self.name} at {self.url} was lost. Check that it is still running."
        return f"{self.name} gave no valid A2A answer: {' '.join(str(error).split())[:200]}"

    def _http(self, timeout: float | None) -> httpx.AsyncClient:
        return client_for(
            self.interface,
            headers={"Authorization": f"Bearer {self._token}"} if self._token else None,
            timeout=timeout,
            verify=_tls(),
            # A proxy cannot reach our loopback.
            trust_env=not is_loopback(origin(self.url)[1]),
        )


class _Call:
    def __init__(self, client: Client, on_status: Callable[[str], None]) -> None:
        self._client, self._on_status = client, on_status
        self._latest: Task | Message | None = None
        self._heard = asyncio.Event()

    async def follow(self, message: Message, timeout: float) -> Reply:
        async with asyncio.timeout(timeout) as limit:
            token = deadline.set(limit)
            try:
                await self._follow(message)
            finally:
                deadline.reset(token)
        if self._latest is None or self._running():
            raise httpx.ReadError("The stream ended before the task did.")
        return Reply.of(self._latest)

    async def _follow(self, message: Message) -> None:
        reading = asyncio.create_task(self._read(self._client.send_message(message)))
        try:
            await asyncio.shield(reading)
        except asyncio.CancelledError:
            # The task can be canceled only once its id has arrived.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._heard.wait(), _ID_TIMEOUT)
            raise
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)
        failures = 0
        while (task := self._running()) and failures < len(_RETRY_DELAYS):
            await asyncio.sleep(_RETRY_DELAYS[failures])
            self._heard.clear()
            await self._pick_up(task)
            failures = 0 if self._heard.is_set() else failures + 1

    async def cancel(self) -> None:
        if task := self._running():
            with suppress(A2AClientError, httpx.HTTPError, TimeoutError):
                await asyncio.wait_for(self._client.cancel_task(TaskIdParams(id=task.id)), _CANCEL_TIMEOUT)

    async def _pick_up(self, task: Task) -> None:
        """A server that resumes with the whole task loses nothing. From any other, fetch it at the end."""
        with suppress(A2AClientJSONRPCError, NotImplementedError):
            if await self._read(self._client.resubscribe(TaskIdParams(id=task.id))) or self._running():
                return
        self._latest = await self._client.get_task(TaskQueryParams(id=task.id))

    async def _read(self, events: AsyncIterator[ClientEvent | Message]) -> bool:
        """Read a stream until it ends or breaks. Says whether it held a whole task."""
        whole = False
        try:
            async for event in events:
                self._heard.set()
                if isinstance(event, Message):
                    self._latest = event
                    continue
                self._latest, update = event
                whole |= update is None
                if update and update.kind == "status-update" and update.status.state in RUNNING:
                    self._on_status(_text(update.status.message))
        except (A2AClientError, httpx.HTTPError) as error:
            if not (self._latest and _is_broken(error)):
                raise
        return whole

    def _running(self) -> Task | None:
        task = self._latest
        return task if isinstance(task, Task) and task.status.state in (*RUNNING, TaskState.unknown) else None


async def _raise_refusal(response: httpx.Response) -> None:
    """a2a-sdk reports any refusal of a stream as a wrong content type, which hides its cause."""
    if not response.is_success:
        raise A2AClientHTTPError(response.status_code, response.reason_phrase)
    if response.headers.get("content-type", "").startswith("application/json"):
        with suppress(ValueError):
            raise A2AClientJSONRPCError(JSONRPCErrorResponse.model_validate_json(await response.aread()))


def _is_broken(error: Exception) -> bool:
    is_gateway = isinstance(error, A2AClientHTTPError) and error.status_code in (502, 503, 504)
    return is_gateway or isinstance(error, httpx.TransportError | A2AClientTimeoutError)


def _text(message: Message | None) -> str:
    return "\n".join(get_text_parts(message.parts)) if message else ""


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()
