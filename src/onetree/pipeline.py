"""Puts the tracing together: provider, quiet tracers, processor, export and propagation."""

import atexit
import sys
import threading
import time
from typing import TYPE_CHECKING

from opentelemetry import baggage, trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter

from onetree.export.destinations import destinations
from onetree.export.outbox import Outbox
from onetree.tracing import keys, sessions
from onetree.tracing.guard import suppress_errors, warn_once
from onetree.tracing.hops.install import trace_calls
from onetree.tracing.host import (
    forks,
    generators,
    langchain,
    mcp,
    pools,
    signals,
    strands,
    threads,
)
from onetree.tracing.host.opentelemetry import lift_attribute_limit
from onetree.tracing.other_processors import OtherProcessors
from onetree.tracing.policy import Policy
from onetree.tracing.processor import FilteringSpanProcessor
from onetree.tracing.propagation import portable_context, to_mcp_server
from onetree.tracing.quiet import quieten_tracers
from onetree.tracing.settings import TracingSettings

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics import MeterProvider


class Pipeline:
    """What is installed once in a process. Each `setup()` after a `shutdown()` gives it new settings."""

    def __init__(
        self, provider: TracerProvider, processor: FilteringSpanProcessor, *, is_alone: bool
    ) -> None:
        self.provider = provider
        self.processor = processor
        self.is_alone = is_alone
        self.outbox: Outbox | None = None
        self._meters: MeterProvider | None = None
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

    @property
    def is_cut_off(self) -> bool:
        """Whether the program's libraries make their spans with a provider that onetree cannot join."""
        return self.provider is not trace.get_tracer_provider()

    def open(self, settings: TracingSettings, *, store: bool, exporter: SpanExporter | None) -> None:
        """Start to export."""
        self.outbox = _outbox(settings, store, alone=self.is_alone)
        exporting = _exporting(exporter, console="console" in settings.exporters and self.is_alone)
        pools.register_export(self.outbox, exporting)
        self.other_processors.introduce(self.others)
        if self.outbox:
            self._own = [self.outbox, *exporting]
        else:
            self._own = [*exporting]
        self.processor.downstream = (*self._own, *self.processor.downstream)
        self._was_opened = True
        self.processor.is_shut_down = False
        if settings.otlp_metrics_endpoint and not self._meters:
            self._meters = _export_metrics(settings.otlp_metrics_endpoint, self.provider.resource)

    def close(self) -> None:
        """Stop exporting. The program's own exporters are only flushed."""
        self._was_opened = False
        self.processor.end_open_spans()
        self.processor.close(self._own)
        for other in self.others:
            with suppress_errors("flush the program's own exporters"):
                other.force_flush()
        if self._meters:
            with suppress_errors("send the last metrics"):
                self._meters.force_flush()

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
        if self._meters:
            with suppress_errors("send the last metrics"):
                self._meters.shutdown()


_pipeline: Pipeline | None = None


def install(processor: FilteringSpanProcessor, service: str, settings: TracingSettings) -> Pipeline:
    """Make this process's pipeline, on the program's own provider if it has one."""
    global _pipeline
    theirs = _sdk_provider()
    _pipeline = Pipeline(theirs or _new_provider(service, settings), processor, is_alone=theirs is None)
    return _pipeline


def installed() -> Pipeline | None:
    return _pipeline


def is_alone() -> bool:
    """With a provider of its own, the program has others who use the settings that onetree cannot."""
    if _pipeline:
        return _pipeline.is_alone
    return _sdk_provider() is None


def store_now() -> None:
    """Write the finished spans to the store, without waiting for the network."""
    if _pipeline and _pipeline.outbox:
        _pipeline.outbox.write()


def deliver(timeout: float) -> bool:
    """Wait until no finished span is waiting for a backend any more, and say whether that was reached."""
    deadline = time.monotonic() + timeout
    provider = _sdk_provider()
    others: list[SpanProcessor | TracerProvider] = []
    if _pipeline:
        others += _pipeline.others
    elif provider:
        others.append(provider)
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


def _sdk_provider() -> TracerProvider | None:
    """The global provider, if it is one of OpenTelemetry's SDK."""
    provider = trace.get_tracer_provider()
    if isinstance(provider, TracerProvider):
        return provider
    return None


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
