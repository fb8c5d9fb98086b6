"""Puts the tracing together: provider, quiet tracers, processor, export and propagation."""

import atexit
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar, cast

from opentelemetry import baggage, trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter

from onetree.export.destinations import destinations
from onetree.export.outbox import Outbox
from onetree.tracing import keys, sessions
from onetree.tracing.guard import suppress_errors, warn_once
from onetree.tracing.hops.install import trace_calls, trace_requests
from onetree.tracing.host import (
    forks,
    generators,
    langchain,
    mcp,
    opentelemetry,
    pools,
    signals,
    strands,
    threads,
)
from onetree.tracing.host.opentelemetry import lift_attribute_limit
from onetree.tracing.other_processors import OtherProcessors
from onetree.tracing.peers import Peers
from onetree.tracing.policy import Policy
from onetree.tracing.policy.default_rules import default_rules
from onetree.tracing.policy.rules import Rules
from onetree.tracing.processor import FilteringSpanProcessor
from onetree.tracing.propagation import Options, PeerPropagator, portable_context, to_mcp_server
from onetree.tracing.quiet import quieten_tracers
from onetree.tracing.settings import TracingSettings, configured_peers, is_disabled, read_tracing_settings

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics import MeterProvider

App = TypeVar("App", bound=Callable[..., object])


class _Pipeline:
    """What is installed once in a process. Each `setup()` after a `shutdown()` gives it new settings."""

    def __init__(
        self, provider: TracerProvider, processor: FilteringSpanProcessor, *, is_alone: bool
    ) -> None:
        self.provider = provider
        self.processor = processor
        self.is_alone = is_alone
        self.outbox: Outbox | None = None
        self.meters: MeterProvider | None = None
        self._was_opened = False
        self._own: list[SpanProcessor] = []
        """The processors that `setup()` made. The others behind `processor` are the program's."""
        lift_attribute_limit(provider)
        quieten_tracers(provider, lambda: processor.policy.rules)
        self.other_processors = OtherProcessors(provider, processor, self._leave_to_others)
        self.hops = trace_calls(provider.get_tracer("onetree"))
        strands.adapt()
        langchain.adapt()
        mcp.inject_within(to_mcp_server)
        pools.keep_jobs_in_their_trees(portable_context)
        threads.lend_contexts(self._current_loan)
        generators.excuse_early_exits()
        atexit.register(self._exit)
        signals.flush_at_sigterm(deliver)
        forks.run_at_hard_exit(self._exit, lambda: processor.has_seen_spans)

    @property
    def is_open(self) -> bool:
        """The provider's own `shutdown()` closes it too."""
        return self._was_opened and not self.processor.is_shut_down

    @property
    def others(self) -> list[SpanProcessor]:
        """Every processor but the outbox that may hold spans back."""
        everyone = (*self.processor.downstream, *self.other_processors.beside)
        return [each for each in everyone if each is not self.outbox]

    def open(self, outbox: Outbox | None, exporting: Sequence[SpanProcessor]) -> None:
        self.outbox = outbox
        pools.register_export(outbox, exporting)
        self.other_processors.introduce(self.others)
        if outbox:
            self._own = [outbox, *exporting]
        else:
            self._own = [*exporting]
        self.processor.downstream = (*self._own, *self.processor.downstream)
        self._was_opened = True
        self.processor.is_shut_down = False

    def close(self) -> None:
        self._was_opened = False
        self.processor.end_open_spans()
        self.processor.close(self._own)

    def _current_loan(self) -> threads.Loan | None:
        """A question lasts until its `session()` block or its top span ends. None outside any question."""
        block = sessions.current_block()
        span = trace.get_current_span().get_span_context()
        if not block and not span.is_valid:
            return None
        top = self.processor.first_open_span(span.trace_id)

        def lasts() -> bool:
            if block:
                return block.is_open and (top is None or top.is_recording())
            return top is not None and top.is_recording()

        # The thread may go on working with the question's text, so content-off is never taken back.
        remainder = Context()
        if keys.CONTENT_OFF in sessions.current():
            remainder = baggage.set_baggage(keys.CONTENT_OFF, "true", remainder)
        return threads.Loan(lasts, remainder)

    def _leave_to_others(self, endpoint: str) -> None:
        if self.outbox:
            self.outbox.leave_to_others(endpoint)

    def _exit(self) -> None:
        self.processor.shutdown()
        if self.meters:
            with suppress_errors("send the last metrics"):
                self.meters.shutdown()


_lock = threading.Lock()
_pipeline: _Pipeline | None = None


def setup(
    service: str,
    *,
    role: str | None = None,
    rules: Rules | None = None,
    peers: str | Sequence[str] | None = None,
    trust_mcp: bool = False,
    allow_raw: bool = False,
    baggage_keys: Sequence[str] = (),
    redact: Sequence[str] = (),
    mask: Callable[[str], str] | None = None,
    store: bool = False,
    exporter: SpanExporter | None = None,
) -> None:
    """Trace this process. Where spans go is read from the environment.

    Later calls only add their `redact` and `mask`, unless `shutdown()` came between.

    Args:
        service: The agent's name.
        role: A tag for this process's spans, such as "parent" or "child".
        rules: What to drop, keep and rename. The default is `default_rules()`.
        peers: The agents that may learn the session and the user: URLs, hosts or patterns. The default is
            ONETREE_AGENT_URLS if that is set, and otherwise any A2A agent on a private network.
        trust_mcp: Whether this process's MCP servers may learn them too.
        allow_raw: Whether callers may ask for an unfiltered trace.
        baggage_keys: Your own baggage keys to accept from callers.
        redact: More RE2 patterns to mask. Where one has a group, only the group is masked.
        mask: A function from text to text that masks more. It runs on the thread that ends a span. If it
            raises, the value is withheld.
        store: Keep spans in ONETREE_HOME, for the trace tools and to outlast an outage.
        exporter: One more exporter, which gets the same filtered, redacted spans.
    """
    global _pipeline
    with forks.unforked, _lock:
        mask = mask or getattr(rules, "mask", None)  # A list of rules will do too, and has no mask.
        if _pipeline and _pipeline.is_open:
            # Under `onetree run` the program's own call comes second, and what it hides must stay hidden.
            _pipeline.processor.policy.mask_also([*redact, mask] if mask else redact)
            return
        if is_disabled():
            return
        existing = trace.get_tracer_provider()
        if isinstance(existing, TracerProvider):
            provider = existing
        else:
            provider = None
        # With a provider of its own, the program has others who use the settings that onetree cannot.
        if _pipeline:
            is_alone = _pipeline.is_alone
        else:
            is_alone = provider is None
        settings = read_tracing_settings(warn=is_alone)
        if peers is None:
            named_peers = Peers(configured_peers(), source="ONETREE_AGENT_URLS")
        else:
            named_peers = Peers(peers)
        if rules is None:
            rules = default_rules()
        rules = Rules(*rules, mask=mask)
        if _pipeline:
            _pipeline.processor.configure(rules, service, role, redact)
        else:
            processor = FilteringSpanProcessor(rules=rules, service=service, role=role, redact=redact)
            _pipeline = _Pipeline(provider or _new_provider(service, settings), processor, is_alone=is_alone)
        if _is_cut_off():
            _warn_of_foreign_provider(existing)
        _pipeline.hops.peers = named_peers
        policy = _pipeline.processor.policy
        options = Options(
            service=service,
            own_entries=_pipeline.processor.own_entries(_pipeline.provider.resource),
            mask_id=policy.mask_id,
            has_sampler=opentelemetry.has_chosen_sampler(_pipeline.provider),
            trust_mcp=trust_mcp,
            allow_raw=allow_raw,
            baggage_keys=baggage_keys,
        )
        opentelemetry.keep_wrapping_propagators(partial(PeerPropagator, options))
        _pipeline.open(
            _outbox(settings, store, alone=is_alone),
            _exporting(exporter, console="console" in settings.exporters and is_alone),
        )
        if settings.otlp_metrics_endpoint and not _pipeline.meters:
            _pipeline.meters = _export_metrics(settings.otlp_metrics_endpoint, _pipeline.provider.resource)


def instrument_app(app: App) -> App:
    """Trace the requests and the A2A calls that an ASGI or WSGI app serves. Call it on the outermost app.

    An app object, such as Starlette's, FastAPI's, Flask's or Django's, is changed in place. A function cannot
    be, so serve what is returned.
    """
    with suppress_errors("instrument an app"):
        return cast(App, trace_requests(app))
    return app


def flush(timeout: float = 10) -> bool:
    """Send the spans that have ended, and say whether every backend took them all.

    It returns within `timeout` seconds, and tracing goes on. Call it before a function is frozen. After a
    False, spans are still waiting, or some were rejected or dropped since the last call. The log says which.
    """
    with suppress_errors("flush its spans"):
        is_delivered = deliver(timeout)
        if _pipeline and _pipeline.outbox:
            losses = _pipeline.outbox.take_losses()
        else:
            losses = 0
        return is_delivered and not losses and not _is_cut_off()
    return False


def shutdown() -> None:
    """End what is open, send what is left, and stop exporting until the next `setup()`.

    It runs at exit by itself. With a dead backend it takes about a second. Exporters that the program added
    to the provider are flushed, and go on working.
    """
    if _pipeline:
        _pipeline.close()
        for other in _pipeline.others:
            with suppress_errors("flush the program's own exporters"):
                other.force_flush()
        if _pipeline.meters:
            with suppress_errors("send the last metrics"):
                _pipeline.meters.force_flush()


def store_now() -> None:
    """Write the finished spans to the store, without waiting for the network."""
    if _pipeline and _pipeline.outbox:
        _pipeline.outbox.write()


def deliver(timeout: float) -> bool:
    """Wait until no finished span is waiting for a backend any more, and say whether that was reached."""
    deadline = time.monotonic() + timeout
    provider = trace.get_tracer_provider()
    others: list[SpanProcessor | TracerProvider] = [provider] if isinstance(provider, TracerProvider) else []
    if _pipeline:
        others = [*_pipeline.others]
    flushed: list[bool] = []

    @suppress_errors("flush the program's own exporters")
    def flush_others() -> None:
        flushed.extend([other.force_flush(int(timeout * 1000)) is not False for other in others])

    # Stock exporters do not keep to a timeout, so they get a thread that can be left behind.
    flushing = threading.Thread(target=flush_others, name="onetree-flush", daemon=True)
    if others:
        flushing.start()
    is_delivered = True
    if _pipeline and _pipeline.outbox:
        is_delivered = _pipeline.outbox.deliver(timeout)
    if others:
        flushing.join(max(deadline - time.monotonic(), 0))
    return is_delivered and sum(flushed) == len(others)


def live_policy() -> Policy | None:
    """What this process does to its spans, if it is traced."""
    if not _pipeline:
        return None
    return _pipeline.processor.policy


def listen(listener: SpanProcessor) -> None:
    """Give `listener` every span that is exported from now on."""
    if not _pipeline:
        raise RuntimeError("Tracing is not set up. Call onetree.setup() first, and unset OTEL_SDK_DISABLED.")
    _pipeline.processor.downstream += (listener,)


def _is_cut_off() -> bool:
    """Whether the program's libraries make their spans with a provider that onetree cannot join."""
    return _pipeline is not None and _pipeline.provider is not trace.get_tracer_provider()


def _warn_of_foreign_provider(provider: object) -> None:
    kind = type(provider)
    warn_once(
        f"The agent's spans cannot reach onetree, because the global tracer provider is {kind.__module__}."
        f"{kind.__name__} and not that of OpenTelemetry's SDK. Call onetree.setup() before that provider is "
        "set, or keep it from being set: under ddtrace, use DD_TRACE_OTEL_ENABLED=false."
    )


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
    if store and settings.store:
        home = settings.home
    else:
        home = None
    targets = destinations(settings, alone=alone)
    if not home and not targets:
        return None
    return Outbox(
        home,
        targets,
        max_bytes=settings.store_max_mb * 1e6,
        max_age=settings.retention_days * 86400,
        interval=settings.export_interval,
    )


def _exporting(exporter: SpanExporter | None, *, console: bool) -> list[SpanProcessor]:
    if exporter:
        exporters = [exporter]
    else:
        exporters = []
    if console:  # Standard output belongs to answers and to MCP, so spans go to standard error.
        exporters.append(ConsoleSpanExporter(out=sys.stderr))
    return [BatchSpanProcessor(each, schedule_delay_millis=500) for each in exporters]
