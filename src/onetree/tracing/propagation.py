"""Lets the session out only to peers, and lets in only the baggage that is known."""

from collections.abc import Mapping, Sequence

from opentelemetry import baggage, context, trace
from opentelemetry.context import Context
from opentelemetry.propagators import textmap

from onetree.tracing import keys, langfuse_sdk, sessions
from onetree.tracing.guard import suppress_errors
from onetree.tracing.processor import replacement_for

_TO_PEER = context.create_key("onetree-to-peer")
_injecting = suppress_errors("put the trace context into a request")
_extracting = suppress_errors("read the trace context of a request")


def to_peer(inside: Context | None = None) -> Context:
    """A context whose outgoing calls may carry the session."""
    return context.set_value(_TO_PEER, True, inside)


def portable_context() -> tuple[trace.SpanContext, dict[str, str]]:
    """The span and all the baggage that a job continues in a worker process of this program."""
    span = trace.get_current_span()
    parent = replacement_for(span) or span.get_span_context()
    remote = trace.SpanContext(parent.trace_id, parent.span_id, True, parent.trace_flags, parent.trace_state)
    own = {key: str(value) for key, value in baggage.get_all().items() if key not in sessions.BAGGAGE_KEYS}
    return remote, own | sessions.current()


class PeerPropagator(textmap.TextMapPropagator):
    """Wraps the global propagator, which every HTTP instrumentor and MCP's `_meta` go through.

    A propagator cannot see where a call is going, so it withholds the session unless told otherwise.
    """

    def __init__(
        self,
        inner: textmap.TextMapPropagator,
        *,
        service: str,
        trust_mcp: bool = False,
        allow_raw: bool = False,
        baggage_keys: Sequence[str] = (),
    ) -> None:
        self._inner: textmap.TextMapPropagator = inner._inner if isinstance(inner, PeerPropagator) else inner
        self._service = service
        self._trust_mcp = trust_mcp
        self._known = {*sessions.BAGGAGE_KEYS, *baggage_keys}
        if not allow_raw:
            self._known.remove(keys.RAW)

    @property
    def fields(self) -> set[str]:
        return self._inner.fields

    def inject(
        self,
        carrier: textmap.CarrierT,
        context: Context | None = None,
        setter: textmap.Setter[textmap.CarrierT] = textmap.default_setter,
    ) -> None:
        with _injecting:
            self._inner.inject(carrier, self._outgoing(context), setter)

    def extract(
        self,
        carrier: textmap.CarrierT,
        context: Context | None = None,
        getter: textmap.Getter[textmap.CarrierT] = textmap.default_getter,
    ) -> Context:
        with _extracting:
            return self._accepted(self._inner.extract(carrier, context, getter), baggage.get_all(context))
        if context is None:
            return Context()
        return context

    def _outgoing(self, inside: Context | None) -> Context | None:
        is_for_peer = self._is_for_peer(inside)
        if is_for_peer:
            entries = {sessions.TRACE_NAME: self._service, **sessions.current(inside)}
        else:
            entries = {}
        for key in baggage.get_all(inside):
            is_private = key in sessions.BAGGAGE_KEYS or (key.startswith("langfuse_") and not is_for_peer)
            if is_private and key not in entries:
                inside = baggage.remove_baggage(key, inside)
        for key, value in entries.items():
            inside = baggage.set_baggage(key, value, inside)
        kept = replacement_for(trace.get_current_span(inside))
        if kept:
            inside = trace.set_span_in_context(trace.NonRecordingSpan(kept), inside)
        return inside

    def _accepted(self, found: Context, own: Mapping[str, object]) -> Context:
        """`found` with only the baggage that is known, or that this process had before."""
        entries = baggage.get_all(found)
        accepted = baggage.clear(found)
        for key, value in entries.items():
            alias = sessions.LANGFUSE_KEYS.get(key)
            if alias and alias not in entries:
                key = alias
                if key == sessions.TAGS:
                    value = sessions.fitting_tags(langfuse_sdk.tags(str(value)))
            if own.get(key) == value or (key in self._known and sessions.is_valid(str(value))):
                accepted = baggage.set_baggage(key, value, accepted)
        return accepted

    def _is_for_peer(self, inside: Context | None) -> bool:
        attributes = getattr(trace.get_current_span(inside), "attributes", None) or {}
        if "mcp.method.name" in attributes:
            return self._trust_mcp
        return bool(context.get_value(_TO_PEER, inside))
