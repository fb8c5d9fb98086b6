"""The tracer that never creates noise.

For a span that a rule drops, it hands out a placeholder: a non-recording span that has its parent's context.
Whatever starts inside attaches to that parent, and so does a server that gets its `traceparent`.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from typing import Any, NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Tracer, TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import NonRecordingSpan, SpanContext, SpanKind

from onetree.tracing import callers, sessions
from onetree.tracing.guard import suppress_errors
from onetree.tracing.host import a2a
from onetree.tracing.host.opentelemetry import wrap_tracers
from onetree.tracing.policy.rules import Rules, as_text, drops_whole_request
from onetree.tracing.sdk_spans import KIND_NAMES
from onetree.tracing.span import Span

_PLAIN_OPTIONS = {"kind", "record_exception", "set_status_on_exception"}
"""With only these, a span has the current parent and no attributes."""

_always_drops = lru_cache(maxsize=2048)(Rules.always_drops)
_ids = RandomIdGenerator()
_deciding = suppress_errors("apply its rules to a starting span")


def quieten_tracers(provider: TracerProvider, current_rules: Callable[[], Rules]) -> None:
    """Make all of a provider's tracers skip the spans that the rules drop."""
    wrap_tracers(provider, partial(QuietTracer, current_rules))
    a2a.skip_wrappers(is_wanted=lambda: sessions.is_raw() or not current_rules().drops_scope(a2a.SCOPE))


class QuietTracer:
    """Its two methods replace those of a stock tracer, and pass on whatever arguments they get."""

    def __init__(self, current_rules: Callable[[], Rules], scope: str, stock: Tracer) -> None:
        self._current_rules = current_rules
        self._scope = scope
        self._start_span = stock.start_span
        self._start_as_current_span = stock.start_as_current_span

    def start_span(self, *args: Any, **options: Any) -> trace.Span:
        with _deciding:
            placeholder = self._placeholder(*args, **options)
            if placeholder:
                return placeholder
        return self._start_span(*args, **options)

    def start_as_current_span(self, *args: Any, **options: Any) -> AbstractContextManager[trace.Span]:
        # This may run for each chunk of an answer. The parent is current already, so a placeholder need
        # not be attached to the context, which saves most of the time.
        if len(args) == 1 and options.keys() <= _PLAIN_OPTIONS:
            with _deciding:
                kind = KIND_NAMES.get(options.get("kind", SpanKind.INTERNAL), "internal")
                is_dropped = _always_drops(self._current_rules(), self._scope, as_text(args[0]), kind)
                if is_dropped and not sessions.is_raw():
                    return _Unattached(partial(self._start_as_current_span, *args, **options))
        return self._start_as_current_span(*args, **options)

    def _placeholder(
        self,
        name: object,
        context: Context | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
        attributes: Any = None,
        *_: object,
        **__: object,
    ) -> trace.Span | None:
        """A repeated model call gets none: it must be recorded, as it may alone report the tokens."""
        parent = trace.get_current_span(context).get_span_context()
        starting = Span(
            trace_id="",
            id="",
            parent_id=f"{parent.span_id:016x}" if callers.is_traced(parent) else None,
            name=as_text(name),
            start=0,
            end=0,
            kind=KIND_NAMES.get(kind, "internal"),
            scope=self._scope,
            attributes=attributes or {},
        )
        rule = self._current_rules().dropping(starting)
        if not rule or sessions.is_raw(context):
            return None
        if drops_whole_request(rule, starting):
            # The placeholder is not sampled, so what the request does inside starts no traces either.
            parent = SpanContext(_ids.generate_trace_id(), _ids.generate_span_id(), is_remote=False)
        return NonRecordingSpan(parent)


class _Unattached(NamedTuple):
    """What `start_as_current_span` returns for a span that is always dropped."""

    start: Callable[[], Any]

    def __enter__(self) -> trace.Span:
        return NonRecordingSpan(trace.get_current_span().get_span_context())

    def __exit__(self, *_: object) -> None:
        pass

    def __call__(self, function: Callable[..., Any]) -> Any:
        """As a decorator it must decide anew at each call."""
        return self.start()(function)
