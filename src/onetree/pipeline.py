"""Puts the tracing together: provider, quiet tracers, processor, export and propagation."""

import atexit
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter

from onetree.export.destinations import destinations
from onetree.export.outbox import Outbox
from onetree.tracing import foreign, generators, keys, pools
from onetree.tracing.boundary import Boundary, warn_once
from onetree.tracing.default_rules import default_rules
from onetree.tracing.hops.install import trace_calls
from onetree.tracing.patches import asgi, opentelemetry, strands
from onetree.tracing.policy import Policy
from onetree.tracing.processor import FilteringSpanProcessor
from onetree.tracing.propagation import PeerPropagator
from onetree.tracing.rules import Rules
from onetree.tracing.settings import TracingSettings, configured_peers, is_disabled, read_tracing_settings

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics import MeterProvider
    from starlette.applications import Starlette

App = TypeVar("App", bound="Starlette")


@dataclass
class _Pipeline:
    processor: FilteringSpanProcessor
    outbox: Outbox | None
    meters: "MeterProvider | None" = None


_lock = threading.Lock()
_pipeline: _Pipeline | None = None


def setup(
    service: str,
    *,
    role: str | None = None,
    rules: Rules | None = None,
    peers: Sequence[str] | None = None,
    trust_mcp: bool = False,
    allow_raw: bool = False,
    baggage_keys: Sequence[str] = (),
    redact: Sequence[str] = (),
    store: bool = False,
    exporter: SpanExporter | None = None,
) -> None:
    """Trace this process. Where spans go is read from the environment. Later calls do nothing.

    Args:
        service: The agent's name.
        role: A tag for this process's spans, such as "parent" or "child".
        rules: What to drop, keep and rename. The default is `default_rules()`.
        peers: The agents that may learn the session and the user. The default is
            ONETREE_AGENT_URLS if that is set, and otherwise any A2A agent on loopback.
        trust_mcp: Whether this process's MCP servers may learn them too.
        allow_raw: Whether callers may ask for an unfiltered trace.
        baggage_keys: Your own baggage keys to accept from callers.
        redact: More RE2 patterns to mask. Where one has a group, only the group is masked.
        store: Keep spans in ONETREE_HOME, for the trace tools and to outlast an outage.
        exporter: One more exporter, which gets the same filtered, redacted spans.
    """
    global _pipeline
    with _lock:
        existing = trace.get_tracer_provider()
        provider = existing if isinstance(existing, TracerProvider) else None
        if _pipeline or is_disabled():
            return
        # With a provider of its own, the program has others who use the settings that onetree cannot.
        settings = read_tracing_settings(warn=provider is None)
        rules = default_rules() if rules is None else Rules(*rules)
        outbox = _outbox(settings, store, alone=provider is None)
        processor = FilteringSpanProcessor(
            *([outbox] if outbox else []),
            *_exporting(exporter, console="console" in settings.exporters and provider is None),
            rules=rules,
            service=service,
            role=role,
            redact=redact,
        )
        provider = provider or _new_provider(service, settings)
        _pipeline = _Pipeline(processor, outbox)
        atexit.register(shutdown)
        opentelemetry.quieten_tracers(provider, rules)
        foreign.go_in_front(provider, processor, outbox.leave_to_others if outbox else lambda _: None)
        opentelemetry.keep_wrapping_propagators(
            partial(
                PeerPropagator,
                service=service,
                trust_mcp=trust_mcp,
                allow_raw=allow_raw,
                baggage_keys=baggage_keys,
            )
        )
        trace_calls(provider.get_tracer("onetree"), configured_peers() if peers is None else peers)
        strands.adapt()
        pools.keep_jobs_in_their_trees()
        generators.excuse_early_exits()
        if settings.otlp_metrics_endpoint:
            _pipeline.meters = _export_metrics(settings.otlp_metrics_endpoint, provider.resource)


def instrument_app(app: App) -> App:
    """Trace the A2A calls that a Starlette or FastAPI app serves. Call it on the outermost app.

    It adds `StarletteInstrumentor` if the app has no HTTP instrumentation yet.
    """
    with Boundary("instrument an app"):
        from onetree.tracing.hops.server import add_middleware  # This imports Starlette, which is optional.

        asgi.start_requests_clean(app)
        add_middleware(app)
    return app


def shutdown() -> None:
    """End what is open and send what is left. It runs at exit by itself.

    With a dead backend it takes about a second.
    """
    if _pipeline:
        meters, _pipeline.meters = _pipeline.meters, None
        _pipeline.processor.shutdown()
        if meters:
            with Boundary("send the last metrics"):
                meters.shutdown()


def store_now() -> None:
    """Write the finished spans to the store, without waiting for the network."""
    if _pipeline and _pipeline.outbox:
        _pipeline.outbox.write()


def deliver(timeout: float) -> bool:
    """Wait for the finished spans to reach every backend, and say whether they did.

    That includes the exporters of a provider that is not ours, which may take longer than `timeout`.
    """
    provider = trace.get_tracer_provider()
    flushed = not isinstance(provider, TracerProvider) or provider.force_flush(int(timeout * 1000))
    return (not (_pipeline and _pipeline.outbox) or _pipeline.outbox.deliver(timeout)) and flushed


def live_policy() -> Policy | None:
    """What this process does to its spans, if it is traced."""
    return _pipeline.processor.policy if _pipeline else None


def listen(listener: SpanProcessor) -> None:
    """Give `listener` every span that is exported from now on."""
    if not _pipeline:
        raise RuntimeError("Tracing is not set up. Call onetree.setup() first, and unset OTEL_SDK_DISABLED.")
    _pipeline.processor.downstream += (listener,)


def _export_metrics(endpoint: str, resource: Resource) -> "MeterProvider | None":
    try:
        from onetree.export.metrics import export_metrics
    except ImportError:
        warn_once("onetree sends no metrics. To send them, install opentelemetry-exporter-otlp-proto-http.")
        return None
    return export_metrics(endpoint, resource)


def _new_provider(service: str, settings: TracingSettings) -> TracerProvider:
    resource = {
        "service.name": service,
        "deployment.environment.name": settings.langfuse_environment,
        "langfuse.release": settings.langfuse_release,
        keys.LANGFUSE_PROJECT: next((each.id for each in destinations(settings) if each.is_langfuse), None),
    }
    provider = TracerProvider(resource=Resource.create({k: v for k, v in resource.items() if v}))
    trace.set_tracer_provider(provider)
    return provider


def _outbox(settings: TracingSettings, store: bool, *, alone: bool) -> Outbox | None:
    home, targets = settings.home if store and settings.store else None, destinations(settings, alone=alone)
    if not home and not targets:
        return None
    return Outbox(
        home, targets, max_bytes=settings.store_max_mb * 1e6, max_age=settings.retention_days * 86400
    )


def _exporting(exporter: SpanExporter | None, *, console: bool) -> list[SpanProcessor]:
    exporters = [exporter] if exporter else []
    if console:  # Standard output belongs to answers and to MCP, so spans go to standard error.
        exporters.append(ConsoleSpanExporter(out=sys.stderr))
    return [BatchSpanProcessor(each, schedule_delay_millis=500) for each in exporters]
