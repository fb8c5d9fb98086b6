"""Runs a service's app under uvicorn."""

import asyncio
import gc
import logging
import socket
from collections.abc import Callable
from contextlib import suppress

import uvicorn
from sse_starlette.sse import AppStatus
from starlette.applications import Starlette

from onetree.agents.serving.address import Address
from onetree.errors import UsageProblem
from onetree.listening import Server, bind
from onetree.settings import load_settings

log = logging.getLogger(__name__)


def serve(
    create_app: Callable[[Address], Starlette],
    host: str,
    port: int,
    *,
    allow_open: bool = False,
    agentcore: bool = False,
) -> None:
    """Serve until SIGTERM or Ctrl-C. The port is taken first, so a busy one is reported at once."""
    settings = load_settings()
    if not (Address(host, port).is_local or settings.token or settings.oidc_issuer or allow_open):
        raise UsageProblem(
            f"On {host} anyone could use this agent. Set ONETREE_TOKEN, or pass --allow-unauthenticated."
        )
    with bind(host, port) as listener:
        address = Address(host, listener.getsockname()[1], settings.public_url)
        if agentcore:
            from onetree.agents.serving.agentcore import on_platform

            address = on_platform(address)
        app = create_app(address)
        # Otherwise the signal cuts running streams.
        AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]
        # httptools, which uvicorn prefers, drops the body of a request that has `Upgrade: h2c`.
        config = uvicorn.Config(
            app,
            http="h11",
            lifespan="off",
            log_config=None,
            timeout_graceful_shutdown=int(settings.shutdown_seconds) + 5,
        )
        # What start-up made stays for good, so the garbage collector need not walk it.
        gc.freeze()
        gc.set_threshold(5_000)
        with suppress(KeyboardInterrupt):
            asyncio.run(_Server(config, app).run_app(listener))


class _Server(Server):
    def __init__(self, config: uvicorn.Config, app: Starlette) -> None:
        super().__init__(config)
        self._app = app

    async def run_app(self, listener: socket.socket) -> None:
        """The lifespan runs here and not in uvicorn, which would turn a one-line problem into a traceback."""
        async with self._app.router.lifespan_context(self._app):
            card = self._app.state.service.card
            log.info("%s is ready at %s", card.name, card.url)
            await self.serve([listener])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await asyncio.gather(super().shutdown(sockets), self._app.state.service.drain())
