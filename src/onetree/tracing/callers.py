"""Tells a traced caller from a platform that only adds a `traceparent`.

Cloud Run and its like give every request a parent whose span never reaches the backend, and call most
requests not sampled. So onetree marks its own calls in `tracestate`, and takes others for a platform's.
"""

from opentelemetry.trace import SpanContext, TraceFlags, TraceState

MARK = "onetree"
"""The key in `tracestate`."""
_MARK_VALUE = "1"
_MAX_MEMBERS = 32

TRACE_STATE = f"{MARK}={_MARK_VALUE}"
"""The whole header, for a request that is put together by hand."""


class UntracedParent(SpanContext):
    """The `traceparent` of a caller that is not traced. The first span below it is the root."""


def is_traced(parent: SpanContext | None) -> bool:
    """Whether a span with this parent has a span above it in the backend."""
    return parent is not None and parent.is_valid and not isinstance(parent, UntracedParent)


def has_mark(parent: SpanContext) -> bool:
    return MARK in parent.trace_state


def marked(own: SpanContext) -> SpanContext:
    """The context to send. A platform's parent is passed on as it came, since no span here stands for it."""
    if not is_traced(own):
        return own
    others = [(key, value) for key, value in own.trace_state.items() if key != MARK]
    state = TraceState([(MARK, _MARK_VALUE), *others][:_MAX_MEMBERS])
    return SpanContext(own.trace_id, own.span_id, own.is_remote, own.trace_flags, state)


def untraced(parent: SpanContext, *, record: bool) -> UntracedParent:
    """With `record`, the request counts as sampled whatever the platform has decided for its own traces."""
    flags = parent.trace_flags
    if record:
        flags = TraceFlags(flags | TraceFlags.SAMPLED)
    return UntracedParent(parent.trace_id, parent.span_id, True, flags, parent.trace_state)
