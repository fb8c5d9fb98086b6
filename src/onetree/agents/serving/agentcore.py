"""What the Bedrock AgentCore runtime expects of an A2A server, beyond `POST /` and the card."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from dataclasses import replace

from starlette.requests import Request

from onetree import pipeline
from onetree.agents.serving.address import Address
from onetree.agents.serving.gate import Platform
from onetree.errors import UsageProblem
from onetree.tracing import propagation, sessions
from onetree.urls import http_url

try:
    from bedrock_agentcore.runtime import BedrockAgentCoreContext
    from bedrock_agentcore.runtime.a2a import A2A_CONTRACT_PORT, A2A_PORT_ENV, BedrockCallContextBuilder
    from bedrock_agentcore.runtime.models import AGENTCORE_RUNTIME_URL_ENV
except ImportError:
    raise UsageProblem("--agentcore needs onetree's `agentcore` extra. Install that.") from None

log = logging.getLogger(__name__)

_PING_WAIT = 0.5


def default_port() -> int:
    port = os.environ.get(A2A_PORT_ENV, "").strip() or str(A2A_CONTRACT_PORT)
    if not (port.isdecimal() and int(port) <= 65535):
        raise UsageProblem(f"{A2A_PORT_ENV} is not valid: expected a port number.")
    return int(port)


def on_platform(address: Address) -> Address:
    """The platform's address goes on the card, unless the operator named another."""
    url = os.environ.get(AGENTCORE_RUNTIME_URL_ENV, "").strip()
    try:
        return replace(address, public_url=address.public_url or (url and http_url(url)), agentcore=True)
    except ValueError as error:
        raise UsageProblem(f"{AGENTCORE_RUNTIME_URL_ENV} is not valid: {error}.") from None


class Runtime(Platform):
    """The platform may stop an idle session's machine, so the agent is busy until its spans have left."""

    def __init__(self, is_working: Callable[[], bool], timeout: float) -> None:
        super().__init__(is_working)
        propagation.expect_platform_baggage()
        self._timeout = timeout
        self._context = BedrockCallContextBuilder()
        self._delivery: asyncio.Task[None] | None = None
        self._gave_up = False
        self._called_since = False
        """A request came after the delivery began, so that may have missed spans."""

    def admit(self, request: Request) -> str | None:
        """Make the platform's headers known to the agent's tools, and return the platform's session."""
        self._gave_up = False
        self._called_since = True
        self._context.build(request)
        session = (BedrockAgentCoreContext.get_session_id() or "")[: sessions.MAX_LENGTH]
        sessions.adopt(session)
        if not sessions.is_valid(session):
            return None
        return session

    async def is_busy(self) -> bool:
        if self._is_working():
            return True
        if self._gave_up:
            return False
        if not self._delivery or self._delivery.done():
            self._delivery = asyncio.create_task(self._deliver())
            self._called_since = False
        _, late = await asyncio.wait([self._delivery], timeout=_PING_WAIT)
        return bool(late) or self._called_since or self._is_working()

    async def _deliver(self) -> None:
        """A dead backend must not keep the session, and its bill, running."""
        deadline = time.monotonic() + self._timeout
        while not await asyncio.to_thread(pipeline.deliver, _PING_WAIT):
            if time.monotonic() > deadline:
                log.warning("Spans were not delivered within %g s, and may be lost.", self._timeout)
                self._gave_up = True
                return
            await asyncio.sleep(0.05)
