"""Shares a process with tracing that somebody else set up, before onetree or after it."""

from collections.abc import Callable, Sequence

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

from onetree.tracing import keys
from onetree.tracing.guard import suppress_errors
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
        self.beside: list[FilteringSpanProcessor] = []
        """Behind ours, these would rename each span a second time."""
        patches.divert_processors(provider, self._adopt)
        self._add(ours)
        patches.merge_late_providers(provider, self._adopt, self._dismiss)

    def introduce(self, processors: Sequence[SpanProcessor]) -> None:
        """Tell `on_endpoint` where they export to, and those beside ours what it masks."""
        for processor in processors:
            if isinstance(processor, FilteringSpanProcessor):
                processor.policy.mask_also(self._ours.policy.patterns)
            for endpoint in patches.endpoints(processor):
                self._on_endpoint(endpoint)

    @suppress_errors("take over a span processor")
    def _adopt(self, processor: SpanProcessor) -> None:
        if isinstance(processor, FilteringSpanProcessor):
            self.beside.append(processor)
            self._add(processor)
        else:
            self._ours.downstream += (processor,)
        self.introduce([processor])

    @suppress_errors("shut down the exporters of a provider")
    def _dismiss(self, processors: Sequence[SpanProcessor]) -> None:
        """The program takes that provider for the global one, and may be about to end, so all is flushed."""
        self._ours.close(processors)
        self._provider.force_flush(_FLUSH_MILLISECONDS)
