"""Tells a traced caller from a platform that only adds a `traceparent`.

Cloud Run and its like give every request a parent whose span never reaches the backend, and call most
requests not sampled. So onetree marks its own calls in `tracestate`, and takes others for a platform's.

Such a platform also replaces the parent in a call from one agent to another. So the mark of an A2A call
repeats the id of the caller's span, which the platform leaves alone.
"""

import re
from collections.abc import Mapping
from zlib import crc32

from opentelemetry.trace import SpanContext, TraceFlags, TraceState

from onetree.tracing import keys

MARK = "onetree"
"""The key in `tracestate`."""
_PLAIN_MARK = "1"
_MARK_OF_CALL = re.compile("(?P<span_id>[0-9a-f]{16})-(?P<checksum>[0-9a-f]{8})")
_MAX_MEMBERS = 32

TRACE_STATE = f"{MARK}={_PLAIN_MARK}"
"""The whole header, for a request that is put together by hand."""


class UntracedParent(SpanContext):
    """The `traceparent` of a caller that is not traced. The first span below it is the root."""


def is_traced(parent: SpanContext | None) -> bool:
    """Whether a span with this parent has a span above it in the backend."""
    return parent is not None and parent.is_valid and not isinstance(parent, UntracedParent)


def has_mark(parent: SpanContext) -> bool:
    return MARK in parent.trace_state


def marked(own: SpanContext, attributes: Mapping[str, object]) -> SpanContext:
    """The context to send. A platform's parent is passed on as it came, since no span here stands for it."""
    if not is_traced(own):
        return own
    checksum = _checksum_of_call(attributes)
    if checksum and own.trace_flags.sampled:
        mark = f"{own.span_id:016x}-{checksum}"
    else:
        mark = _PLAIN_MARK
    others = [(key, value) for key, value in own.trace_state.items() if key != MARK]
    state = TraceState([(MARK, mark), *others][:_MAX_MEMBERS])
    return SpanContext(own.trace_id, own.span_id, own.is_remote, own.trace_flags, state)


def sender_behind_proxy(parent: SpanContext, attributes: Mapping[str, object]) -> SpanContext | None:
    """The span that sent the call with these attributes, if a proxy has put `parent` in its place.

    An agent without onetree passes the mark on as well, in calls of its own. Those have another checksum.
    """
    mark = _MARK_OF_CALL.fullmatch(parent.trace_state.get(MARK, ""))
    if not mark or not parent.is_remote:
        return None
    span_id = int(mark["span_id"], 16)
    if span_id in (0, parent.span_id) or mark["checksum"] != _checksum_of_call(attributes):
        return None
    return SpanContext(parent.trace_id, span_id, True, parent.trace_flags, parent.trace_state)


def with_senders_sampling(parent: SpanContext) -> SpanContext:
    """Only a sampled span puts its id in the mark. A proxy's flag is about the proxy's own traces."""
    mark = _MARK_OF_CALL.fullmatch(parent.trace_state.get(MARK, ""))
    if not mark:
        return parent
    flags = TraceFlags(parent.trace_flags | TraceFlags.SAMPLED)
    return SpanContext(parent.trace_id, parent.span_id, True, flags, parent.trace_state)


def untraced(parent: SpanContext, *, record: bool) -> UntracedParent:
    """With `record`, the request counts as sampled whatever the platform has decided for its own traces."""
    flags = parent.trace_flags
    if record:
        flags = TraceFlags(flags | TraceFlags.SAMPLED)
    return UntracedParent(parent.trace_id, parent.span_id, True, flags, parent.trace_state)


def _checksum_of_call(attributes: Mapping[str, object]) -> str | None:
    """Both sides of an A2A call know the id of its message, or else that of its task."""
    subject = attributes.get(keys.MESSAGE) or attributes.get(keys.TASK)
    if keys.METHOD not in attributes or not subject:
        return None
    return f"{crc32(ascii(subject).encode()):08x}"
