"""Push notifications: one for each change of state, in order, only to hosts that the operator listed."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from weakref import WeakValueDictionary

import httpx
from a2a.types import InvalidParamsError, PushNotificationConfig, Task
from a2a.utils.errors import ServerError
from opentelemetry import propagate, trace
from opentelemetry.instrumentation.utils import suppress_http_instrumentation

from onetree.agents.storage.database import Database, Unavailable
from onetree.agents.storage.tasks import RUNNING
from onetree.agents.storage.webhooks import Webhook, WebhookStore
from onetree.errors import UsageProblem
from onetree.tracing import keys, peers
from onetree.tracing.a2a_wire.conversion import event_in_1_0
from onetree.tracing.a2a_wire.states import read_state
from onetree.urls import origin

log = logging.getLogger(__name__)
tracer = trace.get_tracer("onetree")

_MAX_PER_TASK = 10
_RETRY_DELAYS = (0.5, 2)
"""For the state in which a task stops. Earlier ones are soon out of date."""
_TIMEOUT = 10
_QUEUE_TIMEOUT = 30
# Posts at a time. So a webhook that hangs holds up no other, and a host that hangs no other host.
_MAX_POSTS_TO_A_URL = 20
_MAX_POSTS_TO_A_HOST = 100


class Webhooks(WebhookStore):
    def __init__(self, database: Database, hosts: Sequence[str]) -> None:
        super().__init__(database)
        self._hosts = {_host_and_port(host) for host in hosts}
        # Loopback addresses are reached without a proxy.
        direct = {f"all://{host}": None for host in ("127.0.0.1", "localhost", "[::1]")}
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
        # This client follows no redirect.
        self._http = httpx.AsyncClient(timeout=None, mounts=direct, limits=limits)
        self._sending: set[asyncio.Task[None]] = set()
        self._queues: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()

    @property
    def is_busy(self) -> bool:
        return bool(self._sending)

    def check(self, config: PushNotificationConfig) -> None:
        if not self._is_listed(config.url):
            raise ServerError(
                InvalidParamsError(message="The webhook's host is not in ONETREE_WEBHOOK_HOSTS.")
            )
        if not all(value.isascii() and value.isprintable() for value in _headers(config).values()):
            raise ServerError(InvalidParamsError(message="The webhook's token must be printable ASCII."))

    async def set_info(self, task_id: str, notification_config: PushNotificationConfig) -> None:
        self.check(notification_config)
        notification_config.id = notification_config.id or "default"
        others = {each.id for each in await self.get_info(task_id)} - {notification_config.id}
        if len(others) >= _MAX_PER_TASK:
            raise ServerError(InvalidParamsError(message=f"A task can have {_MAX_PER_TASK} webhooks."))
        await super().set_info(task_id, notification_config)

    def notify(self, task: Task) -> None:
        """Returns at once: a slow webhook does not hold up the answer."""
        sending = asyncio.create_task(self._send(task))
        self._sending.add(sending)
        sending.add_done_callback(self._sending.discard)

    async def close(self) -> None:
        if self._sending:
            await asyncio.wait(self._sending, timeout=2)
        await self._http.aclose()

    def _is_listed(self, url: str) -> bool:
        try:
            # The address is checked as the HTTP client will read it.
            scheme, host, port = origin(str(httpx.URL(url)))
        except (ValueError, httpx.InvalidURL):
            return False
        return scheme in ("http", "https") and bool(self._hosts & {(host, port), (host, None)})

    def _queue(self, key: object, at_a_time: int = 1) -> asyncio.Semaphore:
        """It lets those who wait go in the order of their arrival, and lasts as long as anyone uses it."""
        return self._queues.setdefault(key, asyncio.Semaphore(at_a_time))

    async def _send(self, task: Task) -> None:
        with suppress(Unavailable):
            async with self._queue(task.id):
                configs = await self.get_info(task.id)
            await asyncio.gather(*(self._deliver_in_order(task, config) for config in configs))

    async def _deliver_in_order(self, task: Task, config: PushNotificationConfig) -> None:
        async with self._queue((task.id, config.id)):
            await self._deliver(task, config)

    async def _deliver(self, task: Task, config: PushNotificationConfig) -> None:
        attributes = {keys.TASK: task.id, keys.STATE: read_state(task.status.state.value)}
        span = tracer.start_as_current_span(
            "PushNotification", kind=trace.SpanKind.PRODUCER, attributes=attributes
        )
        try:
            # The allowed hosts may have changed since the webhook was stored.
            self.check(config)
            # No request caused the failure of an abandoned task, so that has no trace to join.
            with span if trace.get_current_span().get_span_context().is_valid else nullcontext():
                for delay in () if task.status.state in RUNNING else _RETRY_DELAYS:
                    with suppress(_NotNow):
                        return await self._post(task, config)
                    await asyncio.sleep(delay)
                await self._post(task, config)
        except (httpx.HTTPError, ServerError) as error:
            log.warning("A webhook of task %s was not delivered: %s", task.id, error)

    async def _post(self, task: Task, config: PushNotificationConfig) -> None:
        headers = _headers(config)
        propagate.inject(headers, peers.to(peers.ANY_HOST))
        body = task.model_dump(mode="json", exclude_none=True)
        if isinstance(config, Webhook) and config.protocol_version == "1.0":
            body = event_in_1_0(body)
        try:
            # No HTTP span is made, because a webhook's path is often its secret.
            with suppress_http_instrumentation():
                async with (
                    asyncio.timeout(_QUEUE_TIMEOUT) as deadline,
                    self._queue(config.url, _MAX_POSTS_TO_A_URL),
                    self._queue(origin(str(httpx.URL(config.url))), _MAX_POSTS_TO_A_HOST),
                ):
                    deadline.reschedule(asyncio.get_running_loop().time() + _TIMEOUT)
                    async with self._http.stream("POST", config.url, json=body, headers=headers) as response:
                        # The response's body may be of any size, so it is not read.
                        status = response.status_code
        except (httpx.TransportError, TimeoutError) as error:
            raise _NotNow(type(error).__name__) from None
        if status == 429 or status >= 500:
            raise _NotNow(f"HTTP {status}")
        if status >= 300:
            raise httpx.HTTPError(f"HTTP {status}")


class _NotNow(httpx.HTTPError):
    """A failure that may pass."""


def _headers(config: PushNotificationConfig) -> dict[str, str]:
    headers = {}
    if config.token:
        headers["X-A2A-Notification-Token"] = config.token
    auth = config.authentication
    if auth and auth.credentials and auth.schemes:
        headers["Authorization"] = f"{auth.schemes[0]} {auth.credentials}"
    return {name: value.strip() for name, value in headers.items()}


def _host_and_port(entry: str) -> tuple[str, int | None]:
    """`host` allows any port; `host:port` and a URL allow one."""
    try:
        _, host, port = origin(entry if "://" in entry else f"//{entry}")
    except ValueError:
        raise UsageProblem(f"ONETREE_WEBHOOK_HOSTS has {entry!r}, which is not HOST or HOST:PORT.") from None
    return host, port if "://" in entry or entry.rstrip("/").endswith(f":{port}") else None
