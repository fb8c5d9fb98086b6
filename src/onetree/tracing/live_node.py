"""What the processor remembers of a span that is open, and what others may ask of that."""

import sys
from asyncio import CancelledError
from collections.abc import Sequence

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Span as LiveSpan
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.trace import SpanContext

from onetree.tracing import keys, sdk_spans, sessions
from onetree.tracing.conventions import operation
from onetree.tracing.host.opentelemetry import notes_on
from onetree.tracing.policy.node import Node
from onetree.tracing.policy.rules import Rules, drop
from onetree.tracing.span import Span
from onetree.tracing.stamps import Stamp

_WITHDRAWN = drop("withdrawn after its start")


class LiveNode(Node):
    """All that a processor remembers of a span between its start and its end."""

    def __init__(self, span: Span, above: "LiveNode | None", rules: Rules, stamp: Stamp) -> None:
        is_work = bool(above and above.request_dropped_by is _WITHDRAWN and span.role)
        super().__init__(span, above, rules, keep=is_work or _may_leave(span))
        self.has_children = False
        if above:
            above.has_children = True
        self.untraced_parent_id: str | None = above.untraced_parent_id if above else None
        """The platform's span above this process's part of the trace. What hangs from it is the root."""
        self.route: Sequence[SpanProcessor] | None = None
        """The processors that get the span in place of `downstream`, if it is another provider's."""
        self.stamp = stamp
        """The session and the other attributes that every span of the question gets."""
        self.resource: Resource | None = None
        self.request: sessions.RequestSession | None = above.request if above else None
        self.is_agent = operation(span.name, {}) == "invoke_agent"
        self.open_strands_spans: dict[str, LiveSpan] | None = None
        """Those of the agent that this span is, or is part of."""
        if self.is_agent:
            self.open_strands_spans = {}
        elif above:
            self.open_strands_spans = above.open_strands_spans
        self.is_cleanup = _is_cancelling()
        """Whether the span began while a cancellation was under way, and so was not interrupted by it."""
        self.is_passed_on = False

    def withdraw(self, *, with_all_inside: bool) -> None:
        self.is_passed_on = True
        self.dropped_by = _WITHDRAWN
        self._holds_children = False
        if with_all_inside:
            self.request_dropped_by = _WITHDRAWN

    def was_interrupted(self, ended: Span) -> bool:
        """Libraries end a span in `finally`, so one that a timeout cuts short would look like a success."""
        has_verdict = ended.error is not None or keys.METHOD in ended.attributes
        return _is_cancelling() and not self.is_cleanup and not has_verdict


def withdraw(span: trace.Span, *, with_all_inside: bool) -> bool:
    """Drop an open span, unless another hangs from it already, and say whether it is gone.

    Even `with_all_inside`, the agents, model calls and tools that start inside it are kept.
    """
    nodes = [node for node in notes_on(span).values() if isinstance(node, LiveNode)]
    if any(node.has_children for node in nodes):
        return False
    for node in nodes:
        node.withdraw(with_all_inside=with_all_inside)
    return bool(nodes) or not span.is_recording()


def reparent(span: trace.Span, parent: SpanContext) -> None:
    """Give an open span another parent in the same trace."""
    for node in notes_on(span).values():
        if isinstance(node, LiveNode):
            node.span.parent_id = f"{parent.span_id:016x}"


def replacement_for(span: trace.Span) -> SpanContext | None:
    """If a span is recorded but will be dropped, the kept ancestor whose id must go on the wire instead."""
    for node in notes_on(span).values():
        if isinstance(node, LiveNode) and node.dropped_by:
            return sdk_spans.parent_context(node.span, span.get_span_context())
    return None


def _is_cancelling() -> bool:
    return isinstance(sys.exception(), (CancelledError, KeyboardInterrupt))


def _may_leave(span: Span) -> bool:
    """Whether the span's id may go out in a `traceparent`. Dropping it would orphan the other side."""
    if span.kind == "client":
        return not keys.ON_THE_WIRE.isdisjoint(span.attributes)
    return span.kind == "producer"
