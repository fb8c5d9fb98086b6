"""Shares a process with tracing that somebody else set up, before onetree or after it."""

from collections.abc import Callable, Sequence

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor, TracerProvider

from onetree.tracing import keys
from onetree.tracing.guard import suppress_errors
from onetree.tracing.host import langfuse
from onetree.tracing.host import opentelemetry as patches
from onetree.tracing.processor import FilteringSpanProcessor

_FLUSH_MILLISECONDS = 3000


def should_export_span(span: ReadableSpan) -> bool:
    """For `Langfuse(should_export_span=...)`: keeps all that onetree kept, the hops included."""
    from langfuse.span_filter import is_default_export_span  # Only a program that has Langfuse calls this.

    return keys.TRACE_NAME in (span.attributes or {}) or is_default_export_span(span)


class OtherProcessors:
    """Puts all of a provider's processors, present and future, behind `ours`.

    Beside it they would export spans that are neither normalised nor masked. `on_endpoint` is told each
    address that they export to.
    """

    def __init__(
        self, provider: TracerProvider, ours: FilteringSpanProcessor, on_endpoint: Callable[[str], None]
    ) -> None:
        self._provider = provider
        self._ours = ours
        self._on_endpoint = on_endpoint
        self._add = provider.add_span_processor
        self.beside: list[SpanProcessor] = []
        """Those that are not behind ours: they filter already, or belong to another provider."""
        patches.divert_processors(provider, self._adopt)
        self._add(ours)
        patches.merge_late_providers(provider, self._adopt, self._dismiss)
        langfuse.report_providers(to=self._stand_in_front_of)

    def introduce(self, processors: Sequence[SpanProcessor]) -> None:
        """Tell `on_endpoint` where they export to, and those beside ours what it masks."""
        for processor in processors:
            if isinstance(processor, FilteringSpanProcessor):
                processor.policy.mask_also(self._ours.policy.patterns)
            for endpoint in patches.endpoints(processor):
                self._on_endpoint(endpoint)

    @suppress_errors("take over a span processor")
    def _adopt(self, processor: SpanProcessor) -> None:
        if isinstance(processor, _SeparateProvider):
            for each in processor.rejoin():
                self._adopt(each)
        elif isinstance(processor, FilteringSpanProcessor):
            self.beside.append(processor)
            self._add(processor)
        else:
            self._ours.downstream += (processor,)
        self.introduce([processor])

    def _stand_in_front_of(self, provider: TracerProvider) -> None:
        if not patches.is_diverted(provider):
            self.beside.append(_SeparateProvider(provider, self._ours))

    @suppress_errors("shut down the exporters of a provider")
    def _dismiss(self, processors: Sequence[SpanProcessor]) -> None:
        """The program takes that provider for the global one, and may be about to end, so all is flushed."""
        self._ours.close(processors)
        self._provider.force_flush(_FLUSH_MILLISECONDS)


class _SeparateProvider(SpanProcessor):
    """Passes the spans of a provider that is kept apart through `ours`, and on to its own exporters.

    They get no other spans, and no other exporter gets theirs.
    """

    def __init__(self, provider: TracerProvider, ours: FilteringSpanProcessor) -> None:
        self._ours = ours
        self._theirs: list[SpanProcessor] = []
        self._add = provider.add_span_processor
        patches.divert_processors(provider, self._theirs.append)
        self._add(self)

    def rejoin(self) -> list[SpanProcessor]:
        """The program has made that provider the global one after all. Returns its processors."""
        theirs = self._theirs
        self._theirs = []
        self._add(self)  # The client keeps the tracer that it has.
        return theirs

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        self._ours.on_start(span, parent_context, route=self._theirs)

    def _on_ending(self, span: Span) -> None:
        self._ours._on_ending(span)

    def on_end(self, span: ReadableSpan) -> None:
        self._ours.on_end(span, route=self._theirs)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        results = [processor.force_flush(timeout_millis) for processor in self._theirs]
        return all(result is not False for result in results)

    def shutdown(self) -> None:
        for processor in self._theirs:
            processor.shutdown()
