"""What travels with a question: each recipient gets only its share, and only known baggage is let in."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from opentelemetry import baggage, trace
from opentelemetry.context import Context
from opentelemetry.propagators import textmap

from onetree.tracing import callers, keys, langfuse_sdk, peers, sessions
from onetree.tracing.guard import suppress_errors, warn_once
from onetree.tracing.live_node import replacement_for
from onetree.tracing.peers import Recipient, Trust

_BAGGAGE = "baggage"
_MAX_BAGGAGE = 8192
_PROPERTIES = re.compile(";[^,]*")
_VALUE = re.compile("(?<==)[^,]*")
_WORDS_FROM_PYTHON = re.compile(r"(?!.*%[24]0)[\w.~%-]+(\++[\w.~%-]+)+", re.ASCII)
"""A value with spaces, as stock OpenTelemetry for Python writes it. It escapes every sign, a real plus too.

So a plus is a real one at either end, beside an unescaped sign or a "%20", and in an email address."""
_RANDOM_ID = re.compile("[0-9a-f]{12,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_IDS = (keys.SESSION, keys.USER, "langfuse_session_id", "langfuse_user_id")
_SIGNS_OF_TRACING = frozenset({keys.SESSION, "langfuse_session_id", "langfuse_trace_id"})

_injecting = suppress_errors("put the trace context into a request")
_extracting = suppress_errors("read the trace context of a request")
_platform_adds_baggage = False


def to_peer(inside: Context | None = None) -> Context:
    """A context whose outgoing calls may carry the session and the user."""
    return peers.to(Recipient(Trust.PEER), inside)


def to_mcp_server() -> AbstractContextManager[None]:
    """Inside this, the propagator gives out only what an MCP server may have."""
    return sessions.attached(peers.to(peers.MCP_SERVER))


def expect_platform_baggage() -> None:
    """AgentCore puts a session into the baggage of every request, so there it shows no traced caller."""
    global _platform_adds_baggage
    _platform_adds_baggage = True


def portable_context() -> tuple[trace.SpanContext, dict[str, str]]:
    """The span and all the baggage that a job continues in a worker process of this program."""
    span = trace.get_current_span()
    parent = replacement_for(span) or span.get_span_context()
    remote = trace.SpanContext(parent.trace_id, parent.span_id, True, parent.trace_flags, parent.trace_state)
    return remote, _programs_own(None) | sessions.current()


@dataclass(frozen=True)
class Options:
    """What `setup()` has decided for this process."""

    service: str
    own_entries: dict[str, str]
    """The entries from this process's settings: its environment, its release and content-off."""
    mask_id: Callable[[str], str]
    has_sampler: bool
    """Whether the program has chosen a sampler."""
    trust_mcp: bool
    allow_raw: bool
    baggage_keys: Sequence[str]


class PeerPropagator(textmap.TextMapPropagator):
    """Wraps the global propagator, which every HTTP instrumentor and MCP's `_meta` go through.

    A propagator cannot see where a call is going, so it withholds the session unless told otherwise.
    """

    def __init__(self, options: Options, inner: textmap.TextMapPropagator) -> None:
        if isinstance(inner, PeerPropagator):
            inner = inner._inner
        self._inner: textmap.TextMapPropagator = inner
        self._options = options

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
            self._inner.inject(carrier, self._outgoing(context), _PercentSetter(setter))

    def extract(
        self,
        carrier: textmap.CarrierT,
        context: Context | None = None,
        getter: textmap.Getter[textmap.CarrierT] = textmap.default_getter,
    ) -> Context:
        with _extracting:
            found = self._inner.extract(carrier, context, _PercentGetter(getter))
            if trace.get_current_span(found) is not trace.get_current_span(context):
                found = self._judge_caller(found)
            return self._accepted(found, baggage.get_all(context))
        if context is None:
            return Context()
        return context

    def _outgoing(self, inside: Context | None) -> Context:
        span = trace.get_current_span(inside)
        recipient = self._recipient(inside)
        outgoing = peers.to(recipient, baggage.clear(inside))
        for key, value in self._share_of(recipient, inside).items():
            outgoing = baggage.set_baggage(key, value, outgoing)
        parent = replacement_for(span) or span.get_span_context()
        if parent.is_valid:
            marked = callers.marked(parent, _attributes(span))
            outgoing = trace.set_span_in_context(trace.NonRecordingSpan(marked), outgoing)
        return outgoing

    def _recipient(self, inside: Context | None) -> Recipient:
        recipient = peers.recipient_in(inside) or _recipient_of(trace.get_current_span(inside))
        if recipient != peers.MCP_SERVER:
            return recipient
        if self._options.trust_mcp:
            return Recipient(Trust.PEER)
        return peers.ANY_HOST

    def _share_of(self, recipient: Recipient, inside: Context | None) -> dict[str, str]:
        """The baggage that a recipient gets."""
        if recipient.trust is Trust.OTHER_HOST:
            return {}
        own = _programs_own(inside)
        if recipient.trust is Trust.UNKNOWN:
            return {key: value for key, value in own.items() if not key.startswith(langfuse_sdk.IN_BAGGAGE)}

        entries = {sessions.TRACE_NAME: self._options.service}
        entries |= sessions.current(inside) | self._options.own_entries
        # A header that is too long loses its last entries, so content-off goes first.
        share = {}
        if keys.CONTENT_OFF in entries or keys.CONTENT_OFF in _attributes(trace.get_current_span(inside)):
            share[keys.CONTENT_OFF] = "true"
        if recipient.trust is Trust.PEER:
            share |= self._with_masked_ids(entries | own)
        elif recipient.trust is Trust.OUTSIDE_AGENT:
            share |= _impersonal(self._with_masked_ids(entries), entries.get(keys.USER))
            if entries.keys() - share.keys() - {keys.RAW}:
                warn_once(
                    f"The agent at {recipient.host} is not on a private network, so it is not told the user, "
                    "the tags, the environment, or a session id that shows the user. If it is yours, name it "
                    "in onetree.setup(peers=...) or ONETREE_AGENT_URLS, with your other agents."
                )
        return share

    def _with_masked_ids(self, entries: dict[str, str]) -> dict[str, str]:
        return entries | {key: self._options.mask_id(entries[key]) for key in _IDS if key in entries}

    def _judge_caller(self, found: Context) -> Context:
        """`found`, with a parent that says so if its caller is not traced."""
        parent = trace.get_current_span(found).get_span_context()
        if not parent.is_remote:
            return found
        if callers.has_mark(parent):
            sender = callers.with_senders_sampling(parent)
            return trace.set_span_in_context(trace.NonRecordingSpan(sender), found)
        if not _platform_adds_baggage and not _SIGNS_OF_TRACING.isdisjoint(baggage.get_all(found)):
            return found
        untraced = callers.untraced(parent, record=not self._options.has_sampler)
        return trace.set_span_in_context(trace.NonRecordingSpan(untraced), found)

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
            if own.get(key) == value or (self._is_known(key) and sessions.is_valid(str(value))):
                accepted = baggage.set_baggage(key, value, accepted)
        return accepted

    def _is_known(self, key: str) -> bool:
        if key == keys.RAW:
            return self._options.allow_raw
        return sessions.is_entry(key) or key in self._options.baggage_keys


def _recipient_of(span: trace.Span) -> Recipient:
    """For a call that nothing has spoken for, the span that makes it is all there is to go by."""
    if "mcp.method.name" in _attributes(span):
        return peers.MCP_SERVER
    if getattr(span, "kind", None) is trace.SpanKind.PRODUCER:
        return Recipient(Trust.PEER)
    return Recipient(Trust.UNKNOWN)


def _programs_own(inside: Context | None) -> dict[str, str]:
    return {key: str(value) for key, value in baggage.get_all(inside).items() if not sessions.is_entry(key)}


def _attributes(span: trace.Span) -> Mapping[str, object]:
    return getattr(span, "attributes", None) or {}


def _impersonal(entries: Mapping[str, str], user: str | None) -> dict[str, str]:
    """The session's id and the trace's name, unless they show who is asking."""
    kept = {}
    for key in (keys.SESSION, sessions.TRACE_NAME):
        if key in entries and not _shows_user(entries[key], user):
            kept[key] = entries[key]
    return kept


def _shows_user(text: str, user: str | None) -> bool:
    if "@" in text:
        return True
    if not user:
        return False
    if len(user) < 8 and _RANDOM_ID.fullmatch(text):  # A user such as "7" is in most of these by chance.
        return False
    return user.casefold() in text.casefold()


def _with_pluses_escaped(value: re.Match[str]) -> str:
    if _WORDS_FROM_PYTHON.fullmatch(value[0]):
        return value[0]
    return value[0].replace("+", "%2B")


class _PercentSetter(textmap.Setter[Any]):
    """OpenTelemetry for Python writes a space in baggage as "+". W3C and the other languages want "%20"."""

    def __init__(self, inner: textmap.Setter[Any]) -> None:
        self._inner = inner

    def set(self, carrier: Any, key: str, value: str) -> None:
        if key == _BAGGAGE:
            value = value.replace("+", "%20")
            if len(value) > _MAX_BAGGAGE:  # The recipient would ignore all of it.
                value = value[: _MAX_BAGGAGE + 1].rpartition(",")[0]
        self._inner.set(carrier, key, value)


class _PercentGetter(textmap.Getter[Any]):
    """It also reads "+" as a space, an entry's properties as part of its value, and only the first header."""

    def __init__(self, inner: textmap.Getter[Any]) -> None:
        self._inner = inner

    def get(self, carrier: Any, key: str) -> list[str] | None:
        values = self._inner.get(carrier, key)
        if key != _BAGGAGE or not values:
            return values
        return [_VALUE.sub(_with_pluses_escaped, _PROPERTIES.sub("", ",".join(values)))]

    def keys(self, carrier: Any) -> list[str]:
        return self._inner.keys(carrier)
