"""One configured child, as the parent sees it. Whatever goes wrong with it becomes a `Problem`."""

import asyncio
import re
import time
import uuid
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import httpx

from onetree.agents.delegation.cards import Card, fetch_card
from onetree.agents.delegation.connection import connect, is_broken, reason_of
from onetree.agents.delegation.following import TaskFollower
from onetree.agents.delegation.transport import Transport
from onetree.agents.surrogates import mended
from onetree.errors import Problem
from onetree.tracing import callers
from onetree.tracing.a2a_wire import errors
from onetree.tracing.a2a_wire.errors import CallError
from onetree.tracing.a2a_wire.reply import Reply

_CARD_TIMEOUT = 10
_WRONG_VERSION = (errors.METHOD_NOT_FOUND, errors.WRONG_VERSION)
_FAULTS = (CallError, httpx.HTTPError, ValueError)

# On AgentCore, each new session starts a machine, which takes time and is billed. A request for the card
# does so too, so cards are kept, and the requests that belong to no conversation share one session.
_AGENTCORE_PATH = re.compile(r"/runtimes/.+/invocations/?$")
_AGENTCORE_CARD_TIMEOUT = 60
_AGENTCORE_CARD_SECONDS = 3600
_SHARED_SESSION = str(uuid.uuid4())
_agentcore_cards: dict[tuple[str, str | None], tuple[float, Card]] = {}


class Unfinished(Problem):
    """A call that gave no whole answer."""

    def __init__(self, reason: str, partial: str) -> None:
        super().__init__(reason)
        self.partial = partial


class RemoteAgent:
    def __init__(self, url: str, *, token: str | None = None, timeout: float = 600) -> None:
        self.url = url
        self._token = token
        self._timeout = timeout
        self._on_agentcore = bool(_AGENTCORE_PATH.search(urlsplit(url).path))
        self.card: Card | None = None

    @property
    def name(self) -> str:
        if self.card:
            return self.card.name
        return self.url

    def new_context(self) -> str | None:
        """An agent names its own conversations, except on AgentCore, where the name chooses the machine."""
        if not self._on_agentcore:
            return None
        return str(uuid.uuid4())

    async def discover(self, context_id: str | None = None) -> Card:
        expires, card = _agentcore_cards.get((self.url, self._token), (0, None))
        if card is None or expires < time.monotonic():
            if self._on_agentcore:
                timeout = _AGENTCORE_CARD_TIMEOUT
            else:
                timeout = _CARD_TIMEOUT
            async with self._http(context_id) as http:
                card = await fetch_card(http, self.url, timeout)
            if self._on_agentcore:
                _agentcore_cards[self.url, self._token] = time.monotonic() + _AGENTCORE_CARD_SECONDS, card
        self.card = card
        return card

    async def check_access(self) -> None:
        """Ask for a task that does not exist, which tries the token and starts no work."""
        card = self.card or await self.discover()
        try:
            async with asyncio.timeout(_CARD_TIMEOUT), self._http(None) as http:
                # The flag 00 means "not sampled", so the child records no trace of the expected error.
                http.headers["traceparent"] = f"00-{uuid.uuid4().hex}-{uuid.uuid4().hex[:16]}-00"
                http.headers["tracestate"] = callers.TRACE_STATE
                await Transport(http, card.interface).perform("tasks/get", {"id": uuid.uuid4().hex})
        except TimeoutError as error:
            raise Problem(f"{self.name} did not answer within {_CARD_TIMEOUT} s. Look at its log.") from error
        except _FAULTS as error:
            is_answer = isinstance(error, CallError) and error.status in (None, 400, 404) and error.code
            if not is_answer:
                raise Problem(self._explain(error)) from error

    async def ask(
        self, text: str, context_id: str | None, task_id: str | None, on_status: Callable[[str], None]
    ) -> Reply:
        """Send a message and follow its task until that ends or asks back. Giving up cancels the task."""
        context_id = context_id or self.new_context()
        card = self.card or await self.discover(context_id)
        async with self._http(context_id) as http:
            deadline = asyncio.timeout(self._timeout)
            call = TaskFollower(Transport(http, card.interface), card.streaming, on_status, deadline)
            call.reply.context_id = context_id
            try:
                async with deadline:
                    return await call.follow(_message(text, context_id, task_id))
            except asyncio.CancelledError:
                await call.cancel()
                raise
            except (TimeoutError, *_FAULTS) as error:
                if not is_broken(error):
                    await call.cancel()
                raise Unfinished(self._explain(error), call.reply.text) from error

    def _explain(self, error: Exception) -> str:
        said = reason_of(error)
        match error:
            case TimeoutError():
                return (
                    f"{self.name} did not answer within {self._timeout:g} s. "
                    "Raise ONETREE_AGENT_TIMEOUT to wait longer."
                )
            case CallError(code=code) if self.card and code in _WRONG_VERSION:
                return f"{self.name} refused {self.card.interface}, which its card offers. Correct its card."
            case CallError(status=401 | 403):
                return f"{self.name} refused the token ({said}). Give both sides the same ONETREE_TOKEN."
            case CallError(status=None):
                return f"{self.name} refused the message: {said}"
            case CallError(status=status) if status not in (502, 504):
                return f"{self.name} refused the message with HTTP {status}: {said}"
            case CallError() | httpx.TransportError():
                return (
                    f"The connection to {self.name} at {self.url} was lost. Check that it is still running."
                )
        return f"{self.name} gave no valid A2A answer: {said}"

    def _http(self, context_id: str | None) -> httpx.AsyncClient:
        session = context_id or _SHARED_SESSION
        if not re.fullmatch(r"[A-Za-z0-9][\w-]{32,99}", session, re.ASCII):  # AgentCore takes no other.
            session = str(uuid.uuid5(uuid.NAMESPACE_URL, session))
        return connect(self.url, self._token, session if self._on_agentcore else None)


def _message(text: str, context_id: str | None, task_id: str | None) -> dict[str, Any]:
    ids = {"messageId": uuid.uuid4().hex, "contextId": context_id, "taskId": task_id}
    parts = [{"kind": "text", "text": mended(text)}]
    return {"kind": "message", "role": "user", "parts": parts} | {key: id for key, id in ids.items() if id}
