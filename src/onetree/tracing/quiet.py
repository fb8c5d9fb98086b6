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
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, SpanKind
from opentelemetry.util.types import Attributes

from onetree.tracing import sessions
from onetree.tracing.boundary import Boundary
from onetree.tracing.rules import Facts, Rules, as_text, drops_whole_request

KIND_NAMES = {kind: kind.name.lower() for kind in SpanKind}
_ids = RandomIdGenerator()
_deciding = Boundary("apply its rules to a starting span")


class QuietTracer:
    """Its two methods replace those of a stock tracer, and pass on whatever arguments they get."""

    def __init__(self, scope: str, start_span: Callable[..., Span], rules: Rules) -> None:
        self._scope, self._start = scope, start_span
        self.obey(rules)

    def obey(self, rules: Rules) -> None:
        self._rules = rules
        self._unattached = lru_cache(maxsize=512)(self._find_unattached)

    def start_span(self, *args: Any, **options: Any) -> Span:
        with _deciding:
            if placeholder := self._placeholder(*args, **options):
                return placeholder
        return self._start(*args, **options)

    def start_as_current_span(
        self, start: Callable[..., AbstractContextManager[Span]], /, *args: Any, **options: Any
    ) -> AbstractContextManager[Span]:
        # This runs several times for each chunk of an answer. The parent is current already, so a
        # placeholder need not be attached to the context, which saves most of the time.
        if len(args) == 1 and options.keys() <= {"kind"}:
            with _deciding:
                placeholder = self._unattached(
                    start, as_text(args[0]), options.get("kind", SpanKind.INTERNAL)
                )
                if placeholder and not sessions.is_raw():
                    return placeholder
        return start(*args, **options)

    def _find_unattached(self, start: Callable[..., Any], name: str, kind: SpanKind) -> "_Unattached | None":
        always = self._rules.always_drops(self._scope, name, KIND_NAMES.get(kind, "internal"))
        return _Unattached(partial(start, name, kind=kind)) if always else None

    def _placeholder(
        self,
        name: object,
        context: Context | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
        attributes: Attributes = None,
        *_: object,
        **__: object,
    ) -> Span | None:
        """A repeated model call gets none: it must be recorded, as it may alone report the tokens."""
        parent = trace.get_current_span(context).get_span_context()
        kind_name = KIND_NAMES.get(kind, "internal")
        facts = Facts(self._scope, as_text(name), kind_name, not parent.is_valid, attributes or {})
        if not (rule := self._rules.dropping(facts)) or sessions.is_raw(context):
            return None
        if drops_whole_request(rule, facts):
            # The placeholder is not sampled, so what the request does inside starts no traces either.
            parent = SpanContext(_ids.generate_trace_id(), _ids.generate_span_id(), is_remote=False)
        return NonRecordingSpan(parent)


class _Unattached(NamedTuple):
    """What `start_as_current_span` returns for a span that is always dropped."""

    start: Callable[[], Any]

    def __enter__(self) -> Span:
        return NonRecordingSpan(trace.get_current_span().get_span_context())

    def __exit__(self, *_: object) -> None:
        pass

    def __call__(self, function: Callable[..., Any]) -> Any:
        """As a decorator it must decide anew at each call."""
        return self.start()(function)
