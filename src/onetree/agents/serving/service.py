"""One agent behind A2A, whatever framework does its work."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from a2a.server.events import QueueManager
from a2a.types import AgentCard
from starlette.applications import Starlette
from starlette.types import ASGIApp

from onetree.agents.serving.address import Address
from onetree.agents.serving.auth import Auth
from onetree.agents.serving.executor import Executor, Work
from onetree.agents.serving.gate import Gate, Platform
from onetree.agents.serving.handler import TaskHandler
from onetree.agents.serving.slots import Slots
from onetree.agents.serving.validation import Examined
from onetree.agents.serving.webhooks import Webhooks
from onetree.agents.storage.database import Database
from onetree.agents.storage.tasks import TaskStore
from onetree.agents.translation.stored import StoredTasks
from onetree.settings import load_settings

log = logging.getLogger(__name__)

_PRUNE_EVERY = 3600


class Service:
    """Give `handler` and `card` to an a2a-sdk app, mount `guard(app)`, and run it under `lifespan`."""

    def __init__(
        self,
        card: AgentCard,
        work: Work,
        address: Address,
        *,
        on_exit: Callable[[], None] | None = None,
        store: type[TaskStore] = TaskStore,
        queue_manager: QueueManager | None = None,
    ) -> None:
        self._settings = settings = load_settings()
        self._address = address
        self._on_exit = on_exit
        self._auth = Auth(settings)
        self._database = Database(settings)
        self._tasks = store(self._database, card.name)
        # AgentCore gives each session a machine of its own, but a database at a URL has all sessions' tasks.
        mixes_callers = address.agentcore and bool(settings.database_url) and not settings.oidc_issuer
        self._stored = StoredTasks(self._database, card.name, mixes_callers=mixes_callers)
        self._webhooks: Webhooks | None = None
        if settings.webhook_hosts:
            self._webhooks = Webhooks(self._database, settings.webhook_hosts)
        self._slots = Slots(settings.max_working + settings.max_queued)
        executor = Executor(work, self._database, self._tasks, card.name, settings.max_working)
        self.handler = TaskHandler(executor, self._tasks, self._webhooks, self._slots, queue_manager)

        card.capabilities.push_notifications = bool(self._webhooks)
        card.url = address.url(card.name)
        card.security_schemes = self._auth.schemes or None
        card.security = [{name: []} for name in self._auth.schemes] or None
        self.card = card

    def guard(self, app: ASGIApp, origins: Sequence[str] = ()) -> ASGIApp:
        """Put auth and limits in front of `app`, and serve the card and `/ping`.

        Of web pages, only those from the agent's own origin and from `origins` may call it.
        """
        return Gate(
            Examined(app, self.card, self._slots),
            card=self.card,
            address=self._address,
            auth=self._auth,
            platform=self._platform(),
            stored=self._stored,
            origins=origins,
        )

    @asynccontextmanager
    async def lifespan(self, app: Starlette) -> AsyncIterator[None]:
        app.state.service = self
        try:
            async with self._database.opened():
                heartbeats = asyncio.create_task(self._beat_and_prune())
                yield
                await self.drain()
                heartbeats.cancel()
                self._tasks.report_unsaved()
                if self._webhooks:
                    await self._webhooks.close()
        finally:
            # Tracing belongs to the process and goes on. `instrument_app` flushes it when a lifespan ends.
            if self._on_exit:
                await asyncio.to_thread(self._on_exit)

    async def drain(self) -> None:
        """Let running tasks finish, for ONETREE_SHUTDOWN_SECONDS at most."""
        self._stored.stop_waiting()
        await self.handler.drain(self._settings.shutdown_seconds)

    def _platform(self) -> Platform:
        if not self._address.agentcore:
            return Platform(lambda: self.handler.is_busy)
        from onetree.agents.serving.agentcore import Runtime

        return Runtime(lambda: self.handler.is_busy, self._settings.shutdown_seconds)

    async def _beat_and_prune(self) -> None:
        every = min(_PRUNE_EVERY, self._settings.retention_days * 86400 / 10)
        pruned = time.monotonic()
        while True:
            await asyncio.sleep(self._settings.heartbeat_seconds)
            try:
                await self.handler.heartbeat()
            except Exception:  # Without the next heartbeat, other replicas would fail this one's tasks.
                log.exception("The check of the running tasks failed.")
            if time.monotonic() > pruned + every:
                pruned = time.monotonic()
                await self._database.prune()
