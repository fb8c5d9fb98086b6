"""Runs the collector under uvicorn, until SIGTERM or Ctrl-C."""

import asyncio
import gc
import logging
import math
import secrets
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path

import uvicorn
from filelock import FileLock, Timeout
from pydantic import Field

from onetree.analysis.text import counted
from onetree.collect.collector import Collector
from onetree.collect.held import FILE_NAME
from onetree.collect.receiver import SENDER_HEADER, Receiver
from onetree.collect.wire import Group
from onetree.environment import load_dotenv
from onetree.errors import Problem, UsageProblem
from onetree.export.destinations import Destination, destinations
from onetree.export.outbox import Outbox
from onetree.listening import Server, bind
from onetree.tracing.policy import Policy
from onetree.tracing.policy.rules import Rules
from onetree.tracing.settings import Key, TracingSettings, read
from onetree.urls import is_loopback, origin

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.25


class _Settings(TracingSettings):
    token: Key | None = Field(default=None, repr=False)


def serve(host: str, port: int, rules: Rules, *, wait: float, allow_open: bool) -> None:
    load_dotenv()
    settings = read(_Settings, shared=())
    if not (is_loopback(host) or settings.token or allow_open):
        raise UsageProblem(
            f"On {host} anyone could send spans. Set ONETREE_TOKEN, or pass --allow-unauthenticated."
        )
    if not settings.store:
        raise UsageProblem("`onetree collect` acknowledges only what is on disk. Unset ONETREE_STORE.")
    policy = Policy(rules, settings.redact_patterns, capture_content=settings.capture_content)
    own_id = secrets.token_hex(8)
    targets = [
        replace(each, headers=each.headers | {SENDER_HEADER: own_id}) for each in destinations(settings)
    ]
    with bind(host, port) as listener, _alone_in(settings.home):
        address, port = listener.getsockname()[:2]
        if any(_leads_to(target, address, port) for target in targets):
            raise UsageProblem(
                "The collector would send to itself. Set OTEL_EXPORTER_OTLP_ENDPOINT to its address only for "
                "the agents, and not in the environment or the .env that it reads."
            )
        size, age = settings.store_max_mb * 1e6, settings.retention_days * 86400
        ids = [target.id for target in targets]
        with closing(
            Collector(settings.home, policy, ids, wait=wait, max_bytes=size, max_age=age)
        ) as collector:
            # The outbox only sends. The collector prunes the store itself, and spares what is unsent.
            outbox = Outbox(
                settings.home,
                targets,
                max_bytes=math.inf,
                max_age=math.inf,
                interval=settings.export_interval,
            )
            url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
            log.info(
                "The collector is ready at %s. Spans go to: %s.",
                url,
                ", ".join([f"{settings.home}", *map(str, targets)]),
            )
            gc.freeze()
            with ThreadPoolExecutor(1, "onetree-collector") as thread:
                asyncio.run(_run(collector, thread, listener, settings.token, own_id))
            if waiting := collector.release_whole_traces():
                log.info(
                    "%s still held. The next `onetree collect` goes on from there.", counted(waiting, "trace")
                )
            outbox.shutdown()


async def _run(
    collector: Collector, thread: ThreadPoolExecutor, listener: socket.socket, token: str | None, own_id: str
) -> None:
    loop = asyncio.get_running_loop()

    async def take(read_spans: Callable[[], list[Group]]) -> int:
        return await loop.run_in_executor(thread, lambda: collector.take(read_spans()))

    async def keep_releasing() -> None:
        last_logged = ""
        while True:
            try:
                while await loop.run_in_executor(thread, collector.release):
                    last_logged = ""
            except Exception as error:
                if repr(error) != last_logged:
                    log.warning("Held spans cannot be moved on (%r). They are tried again.", error)
                last_logged = repr(error)
            await asyncio.sleep(_LOOK_EVERY)

    receiver = Receiver(take, token=token, is_local=is_loopback(listener.getsockname()[0]), own_id=own_id)
    config = uvicorn.Config(
        receiver, lifespan="off", ws="none", log_config=None, access_log=False, timeout_graceful_shutdown=5
    )
    releasing = asyncio.create_task(keep_releasing())
    await Server(config).serve([listener])
    releasing.cancel()


@contextmanager
def _alone_in(home: Path) -> Iterator[None]:
    lock = FileLock(home / f"{FILE_NAME}.collector.lock", timeout=1, mode=0o600)
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UsageProblem(f"Another collector uses {home}. Give each its own ONETREE_HOME.") from None
    except OSError as error:
        raise Problem(f"Cannot use {home} ({error.strerror}). Check ONETREE_HOME.") from error
    try:
        yield
    finally:
        lock.release()


def _leads_to(destination: Destination, address: str, port: int) -> bool:
    """Whether a request to the destination would reach a socket that listens on that address and port."""
    _, host, its_port = origin(destination.url)
    found = []
    with suppress(OSError, UnicodeError):
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM) if its_port == port else []
    for family, _, _, _, (target, *_) in found:
        if target == address or (ip_address(target).is_unspecified and is_loopback(address)):
            return True
        if ip_address(address).is_unspecified:
            # Only an address of this machine can be bound.
            with suppress(OSError), socket.socket(family) as probe:
                probe.bind((target, 0))
                return True
    return False
