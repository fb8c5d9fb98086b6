"""Runs the collector and its two servers, until SIGTERM or Ctrl-C."""

import asyncio
import gc
import logging
import math
import secrets
import socket
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

import uvicorn
from filelock import FileLock, Timeout
from pydantic import Field

from onetree.analysis.text import counted
from onetree.collect.collector import Collector
from onetree.collect.grpc_receiver import GrpcReceiver
from onetree.collect.held import FILE_NAME
from onetree.collect.http_receiver import SENDER_HEADER, HttpReceiver
from onetree.collect.receiver import Receiver
from onetree.collect.sampling import Sampling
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

GRPC_PORT = 4317
_LOOK_EVERY = 1.0
"""The seconds between two looks for traces that are due. Moving many at once saves writes to the disk."""
_GRACE = 5
"""The seconds that requests under way get at the exit."""


class _Settings(TracingSettings):
    token: Key | None = Field(default=None, repr=False)


class Ports(NamedTuple):
    host: str
    http: int
    grpc: int | None
    """None means OTLP's usual port, if that is free."""


def serve(ports: Ports, rules: Rules, sampling: Sampling, *, wait: float, allow_open: bool) -> None:
    load_dotenv()
    settings = read(_Settings, shared=())
    if not (is_loopback(ports.host) or settings.token or allow_open):
        raise UsageProblem(
            f"On {ports.host} anyone could send spans. Set ONETREE_TOKEN, or pass --allow-unauthenticated."
        )
    if not settings.store:
        raise UsageProblem("`onetree collect` acknowledges only what is on disk. Unset ONETREE_STORE.")
    if settings.langfuse_sample_rate < 1 and sampling.share == 1:
        log.warning("LANGFUSE_SAMPLE_RATE is for agents. To thin what the collector sends, pass --sample.")
    policy = Policy(rules, settings.redact_patterns, capture_content=settings.capture_content)
    own_id = secrets.token_hex(8)
    targets = [
        replace(each, headers=each.headers | {SENDER_HEADER: own_id}) for each in destinations(settings)
    ]

    with ExitStack() as stack:
        listener = stack.enter_context(bind(ports.host, ports.http))
        stack.enter_context(_alone_in(settings.home))
        address, port = listener.getsockname()[:2]
        if any(_leads_to(target, address, port) for target in targets):
            raise UsageProblem(
                "The collector would send to itself. Set OTEL_EXPORTER_OTLP_ENDPOINT to its address only for "
                "the agents, and not in the environment or the .env that it reads."
            )
        collector = Collector(
            settings.home,
            policy,
            [target.id for target in targets],
            wait=wait,
            max_bytes=settings.store_max_mb * 1e6,
            max_age=settings.retention_days * 86400,
            sampling=sampling,
        )
        stack.callback(collector.close)
        # The outbox only sends. The collector prunes the store itself.
        outbox = Outbox(
            settings.home, targets, max_bytes=math.inf, max_age=math.inf, interval=settings.export_interval
        )
        stack.callback(outbox.shutdown)

        interval = min(_LOOK_EVERY, max(wait, 0.1))

        async def run(thread: Executor) -> None:
            receiver = Receiver(collector, thread, settings.token)
            over_grpc = GrpcReceiver(receiver)
            urls = [f"http://{_with_port(ports.host, port)}"]
            grpc_port = await _start_grpc(over_grpc, address, ports.grpc)
            if grpc_port:
                urls.append(f"for gRPC at {_with_port(ports.host, grpc_port)}")
            places = [str(settings.home), *map(str, targets)]
            log.info("The collector is ready at %s. Spans go to: %s.", ", and ".join(urls), ", ".join(places))

            releasing = asyncio.create_task(_keep_releasing(collector, thread, interval))
            await _serve_http(HttpReceiver(receiver, is_local=is_loopback(address), own_id=own_id), listener)
            await over_grpc.stop(_GRACE)
            releasing.cancel()

        gc.freeze()
        # A request makes thousands of small objects that die with it. They need no search for cycles.
        gc.set_threshold(50_000)
        with ThreadPoolExecutor(1, "onetree-collector") as thread:
            asyncio.run(run(thread))
        waiting = collector.release_whole_traces()
        if waiting:
            message = "%s still held. The next `onetree collect` goes on from there."
            log.info(message, counted(waiting, "trace"))


async def _start_grpc(receiver: GrpcReceiver, address: str, given_port: int | None) -> int | None:
    """Returns the port, or None if the usual one is taken."""
    port = given_port
    if port is None:
        port = GRPC_PORT
    try:
        # gRPC would not say why it cannot listen, and would write an error of its own to the terminal.
        bind(address, port, "--grpc-port").close()
        return await receiver.start(_with_port(address, port))
    except (Problem, RuntimeError) as error:
        if given_port is not None:
            raise Problem(str(error)) from error
    log.warning("Port %d is in use, so only HTTP is served. For gRPC, choose another with --grpc-port.", port)
    return None


async def _serve_http(app: HttpReceiver, listener: socket.socket) -> None:
    """Until SIGTERM or Ctrl-C."""
    config = uvicorn.Config(
        app,
        # With httptools, uvicorn drops the body of a request that has `Upgrade: h2c`, as Java's client sends.
        http="h11",
        proxy_headers=False,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=_GRACE,
    )
    await Server(config).serve([listener])


async def _keep_releasing(collector: Collector, thread: Executor, interval: float) -> None:
    loop = asyncio.get_running_loop()
    last_logged = ""
    while True:
        try:
            while await loop.run_in_executor(thread, collector.release):
                last_logged = ""
        except Exception as error:
            if repr(error) != last_logged:
                log.warning("Held spans cannot be moved on (%r). They are tried again.", error)
            last_logged = repr(error)
        await asyncio.sleep(interval)


def _with_port(host: str, port: int) -> str:
    if ":" in host:
        return f"[{host}]:{port}"
    return f"{host}:{port}"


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
