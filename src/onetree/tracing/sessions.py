"""The session that a question belongs to. It lives in baggage, so it follows the question everywhere."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar, cast

from opentelemetry import baggage, context, trace
from opentelemetry.context import Context

from onetree.errors import UsageProblem
from onetree.tracing import keys, langfuse_sdk
from onetree.tracing.host import generators
from onetree.tracing.host.opentelemetry import notes_on
from onetree.tracing.policy.rules import as_text

MAX_LENGTH = 200
"""Langfuse's SDK discards longer ids and tags."""

TAGS = "onetree.tags"
TRACE_NAME = "onetree.trace_name"
_ENTRIES = frozenset(
    {keys.SESSION, keys.USER, keys.RAW, keys.CONTENT_OFF, TAGS, TRACE_NAME, *langfuse_sdk.BAGGAGE_KEYS}
)

LANGFUSE_KEYS = {
    "langfuse_session_id": keys.SESSION,
    "langfuse_user_id": keys.USER,
    "langfuse_trace_name": TRACE_NAME,
    "langfuse_tags": TAGS,
}
"""What Langfuse's SDK calls them in baggage."""

_process_default: str | None = None
"""Under `onetree run`, the session of whatever is not a request being served."""
_is_serving = ContextVar("onetree-is-serving", default=False)
"""It is outside OpenTelemetry's context, because a stock instrumentor replaces that with its caller's."""

_REQUEST = context.create_key("onetree-request-session")
_BLOCK = context.create_key("onetree-session-block")

Function = TypeVar("Function", bound=Callable[..., Any])
Label = str | int | uuid.UUID
"""An id or a tag, as a program's database has it."""


@dataclass
class RequestSession:
    """The session of a request whose caller named none."""

    session_id: str | None = None
    """A server fills this in with the `contextId`."""
    opened: dict[str, str] = field(default_factory=dict)
    """The entries of the first `session()` inside the request, which count for all of it."""
    is_content_off: bool = False
    """A `session()` inside the request has switched content off. That counts for all of it too."""

    @property
    def entries(self) -> dict[str, str]:
        if self.opened:
            return self.opened
        if not self.session_id:
            return {}
        return {keys.SESSION: self.session_id}

    def switch_content_off(self) -> None:
        self.is_content_off = True

    def replaces(self, session_id: object) -> bool:
        """Whether a span that began with that session had none of its own, and so takes the request's."""
        return session_id in (None, self.session_id, _process_default)


def session(
    session_id: Label | None = None,
    *,
    user: Label | None = None,
    tags: Label | Sequence[Label] | None = None,
    raw: bool = False,
    content: bool = True,
) -> "Block":
    """Put every span inside the block, here and at peers, in one session. Yields its id.

    It also decorates a function or a generator, synchronous or not. Decorate a generator rather than yield
    inside the block: while it is suspended there, Python lets its consumer see the session.

    With `raw`, nothing is dropped or renamed: the "before" picture.

    With `content=False`, no message, prompt or result is recorded, here or at any agent that is called.
    Neither an inner block nor such an agent can switch that back on.
    """
    if content not in (True, False):  # The text "false" would count as true.
        raise UsageProblem("content must be True or False.")
    if isinstance(tags, Label):
        tags = [tags]
    joined_tags = ",".join(map(_checked_text, tags or ()))
    return Block(_checked_text(session_id), _checked_text(user), joined_tags, raw, content)


def _checked_text(label: Label | None) -> str:
    if label is None:
        return ""
    if isinstance(label, bool) or not isinstance(label, Label):
        raise UsageProblem(f"An id or a tag must be text, an integer or a UUID, not {type(label).__name__}.")
    return as_text(label).strip()


class Block:
    """One use of `session()`.

    If a generator yields inside the block, the block may be left in another task or thread than the one that
    entered it, whose context is then out of reach. So it is marked as abandoned, and readers look past it.
    """

    def __init__(self, session_id: str, user: str, tags: str, raw: bool, content: bool) -> None:
        self._again = partial(Block, session_id, user, tags, raw, content)
        self.id = session_id or uuid.uuid4().hex[:12]
        self._entries = {
            keys.SESSION: self.id,
            keys.USER: user,
            TAGS: tags,
            keys.RAW: "true" if raw else "",
        }
        if not content:
            self._entries[keys.CONTENT_OFF] = "true"
        self.is_abandoned = False

    def __call__(self, function: Function) -> Function:
        return cast(Function, generators.within(self._again, function))

    def __enter__(self) -> str:
        inside = self.outside = context.get_current()
        for key, value in self._entries.items():
            if value and not is_valid(value):
                raise UsageProblem(f"{key} must be printable text of at most {MAX_LENGTH} characters.")
            if value:
                inside = baggage.set_baggage(key, value, inside)
            else:
                inside = baggage.remove_baggage(key, inside)
        request = _request()
        if request and keys.CONTENT_OFF in self._entries:
            request.switch_content_off()
        if request and not request.opened and keys.SESSION not in _named(None):
            request.opened = {key: value for key, value in self._entries.items() if value and key != keys.RAW}
        self._inside = context.set_value(_BLOCK, self, inside)
        self._token = context.attach(self._inside)
        self.is_open = True
        return self.id

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.is_open = False
        # A forgotten generator is closed at any time, and must not undo what was attached since.
        if context.get_current() is self._inside or (kind is not GeneratorExit and self._is_around_here()):
            with suppress(ValueError):  # `context.detach` would log this, and not tell us.
                return self._token.var.reset(self._token)
        self.is_abandoned = True
        self.outside = _past_abandoned(self.outside) or Context()
        del self._token, self._inside  # Otherwise each abandoned block would keep all earlier ones alive.

    def _is_around_here(self) -> bool:
        block = context.get_value(_BLOCK)
        while isinstance(block, Block) and block is not self:
            block = context.get_value(_BLOCK, block.outside)
        return block is self


def current_block() -> Block | None:
    return cast(Block | None, context.get_value(_BLOCK))


@contextmanager
def attached(inside: Context) -> Iterator[None]:
    token = context.attach(inside)
    try:
        yield
    finally:
        context.detach(token)


def is_entry(key: str) -> bool:
    """Whether a baggage key is part of a session, as opposed to the program's own baggage."""
    return key in _ENTRIES or key.startswith(langfuse_sdk.METADATA)


def is_valid(value: str) -> bool:
    return 0 < len(value) <= MAX_LENGTH and " ".join(value.split()).isprintable() and min(value) >= " "


def fitting_tags(tags: str) -> str:
    """As many whole, distinct tags of a comma-separated list as a peer accepts."""
    distinct = ",".join(dict.fromkeys(filter(None, tags.split(","))))
    return f"{distinct},"[: MAX_LENGTH + 1].rpartition(",")[0]


def is_raw(inside: Context | None = None) -> bool:
    return baggage.get_baggage(keys.RAW, inside) == "true" and keys.RAW in _named(inside)


def current(inside: Context | None = None) -> dict[str, str]:
    """The session's baggage entries."""
    entries = _named(inside)
    request = request_session(inside)
    if request and request.is_content_off:
        entries[keys.CONTENT_OFF] = "true"
    if keys.SESSION in entries:
        return entries
    if request:
        return entries | request.entries
    if _process_default and not is_serving():
        return entries | {keys.SESSION: _process_default}
    return entries


def set_process_default(session_id: str | None) -> None:
    global _process_default
    _process_default = session_id


def _named(inside: Context | None) -> dict[str, str]:
    """The entries that a block, a caller or Langfuse's SDK has named."""
    given: Mapping[str, object] = baggage.get_all(_past_abandoned(inside))
    entries = {key: str(value) for key, value in given.items() if is_entry(key)}
    for theirs, value in langfuse_sdk.propagated(context.get_current() if inside is None else inside):
        key = LANGFUSE_KEYS.get(theirs, theirs)
        if key == TAGS:
            entries[TAGS] = fitting_tags(f"{entries.get(TAGS, '')},{value}")
        elif key == langfuse_sdk.VERSION or key.startswith(langfuse_sdk.METADATA):
            entries[key] = value  # This process's own comes before its caller's.
        else:
            entries.setdefault(key, value)
    return entries


def _past_abandoned(inside: Context | None) -> Context | None:
    """The context without the blocks that a generator has left behind."""
    while True:
        block = context.get_value(_BLOCK, inside)
        if not isinstance(block, Block) or not block.is_abandoned:
            return inside
        if baggage.get_baggage(keys.SESSION, inside) != block.id:
            return inside
        inside = block.outside


@contextmanager
def serving() -> Iterator[None]:
    """Says that a request is being served, before its span or its `RequestSession` has begun."""
    token = _is_serving.set(True)
    try:
        yield
    finally:
        _is_serving.reset(token)


def is_serving() -> bool:
    return _is_serving.get()


def begin_request(request: RequestSession) -> Context:
    """The context to serve a request in. Its server span has started already, and is told directly."""
    notes_on(trace.get_current_span())[_REQUEST] = request
    return context.set_value(_REQUEST, request)


def request_session(inside: Context | None = None) -> RequestSession | None:
    found = context.get_value(_REQUEST, inside)
    if not isinstance(found, RequestSession):
        return None
    return found


def request_session_of(server_span: object) -> RequestSession | None:
    return notes_on(server_span).get(_REQUEST)


def _request() -> RequestSession | None:
    """Without `instrument_app`, a request is known only by its server span."""
    request = request_session()
    span = trace.get_current_span()
    if not request and getattr(span, "kind", None) is trace.SpanKind.SERVER:
        request = notes_on(span).setdefault(_REQUEST, RequestSession())
    return request


def adopt(context_id: object, request: RequestSession | None = None) -> None:
    """Offer an A2A `contextId` as the session of the request being served, unless its caller named one."""
    request = request or request_session()
    if not request or request.session_id or not isinstance(context_id, str) or keys.SESSION in _named(None):
        return
    shortened = context_id[:MAX_LENGTH]
    if is_valid(shortened):
        request.session_id = shortened
