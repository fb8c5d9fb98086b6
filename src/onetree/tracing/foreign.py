"""Shares a process with tracing that somebody else set up, before onetree or after it."""

from collections.abc import Callable

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

from onetree.tracing import keys
from onetree.tracing.boundary import Boundary
from onetree.tracing.patches import opentelemetry as patches
from onetree.tracing.processor import FilteringSpanProcessor


def should_export_span(span: ReadableSpan) -> bool:
    """For `Langfuse(should_export_span=...)`: keeps all that onetree kept, the hops included."""
    from langfuse.span_filter import is_default_export_span  # Only a program that has Langfuse calls this.

    return keys.TRACE_NAME in (span.attributes or {}) or is_default_export_span(span)


def go_in_front(
    provider: TracerProvider, ours: FilteringSpanProcessor, on_endpoint: Callable[[str], None]
) -> None:
    """Put all the provider's processors, present and future, behind `ours`.

    Beside it they would export spans that are neither tidied nor redacted. `on_endpoint` is told each
    address that they export to.
    """
    add = provider.add_span_processor

    @Boundary("take over a span processor")
    def adopt(processor: SpanProcessor) -> None:
        if isinstance(processor, FilteringSpanProcessor):
            # Behind ours it would rename each span a second time, so it stays beside ours.
            processor.policy.mask_also(ours.policy.patterns)
            add(processor)
        else:
            ours.downstream += (processor,)
        for endpoint in patches.endpoints(processor):
            on_endpoint(endpoint)

    patches.divert_processors(provider, adopt)
    add(ours)
    patches.merge_late_providers(provider, adopt)
