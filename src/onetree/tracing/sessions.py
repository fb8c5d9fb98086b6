"""The session that a question belongs to. It lives in baggage, so it follows the question everywhere."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from opentelemetry import baggage, context
from opentelemetry.context import Context

from onetree.errors import UsageProblem
from onetree.tracing import keys, langfuse_sdk

MAX_LENGTH = 200
"""Langfuse's SDK discards longer ids and tags."""

TAGS = "onetree.tags"
TRACE_NAME = "onetree.trace_name"
BAGGAGE_KEYS = frozenset({keys.SESSION, keys.USER, keys.RAW, TAGS, TRACE_NAME, *langfuse_sdk.ATTRIBUTES})

LANGFUSE_KEYS = {
    "langfuse_session_id": keys.SESSION,
    "langfuse_user_id": keys.USER,
    "langfuse_trace_name": TRACE_NAME,
    "langfuse_tags": TAGS,
}
"""What Langfuse's SDK calls them in baggage."""

process_default: str | None = None
"""Under `onetree run`, the session of whatever is not a request being served."""

_FALLBACK = context.create_key("onetree-fallback")


@dataclass
class Fallback:
    """The session of a request whose caller named none. A server fills it in with the `contextId`."""

    session_id: str | None = None


@contextmanager
def session(
    session_id: str | None = None, *, user: str | None = None, tags: Sequence[str] = (), raw: bool = False
) -> Iterator[str]:
    """Put every span inside the block, here and at peers, in one session. Yields its id.

    With `raw`, nothing is dropped or renamed: the "before" picture.
    """
    session_id = (session_id or "").strip() or uuid.uuid4().hex[:12]
    entries = {
        keys.SESSION: session_id,
        keys.USER: (user or "").strip(),
        TAGS: tags if isinstance(tags, str) else ",".join(tags),
        keys.RAW: "true" if raw else "",
    }
    inside = context.get_current()
    for key, value in entries.items():
        if value and not is_valid(value):
            raise UsageProblem(f"{key} must be printable text of at most {MAX_LENGTH} characters.")
        inside = baggage.set_baggage(key, value, inside) if value else baggage.remove_baggage(key, inside)
    with attached(inside):
        yield session_id


@contextmanager
def attached(inside: Context) -> Iterator[None]:
    token = context.attach(inside)
    try:
        yield
    finally:
        context.detach(token)


def is_valid(value: str) -> bool:
    return 0 < len(value) <= MAX_LENGTH and " ".join(value.split()).isprintable() and min(value) >= " "


def fitting_tags(tags: str) -> str:
    """As many whole, distinct tags of a comma-separated list as a peer accepts."""
    distinct = ",".join(dict.fromkeys(filter(None, tags.split(","))))
    return f"{distinct},"[: MAX_LENGTH + 1].rpartition(",")[0]


def is_raw(inside: Context | None = None) -> bool:
    return baggage.get_baggage(keys.RAW, inside) == "true"


def current(inside: Context | None = None) -> dict[str, str]:
    """The session's baggage entries."""
    entries = {key: str(value) for key, value in baggage.get_all(inside).items() if key in BAGGAGE_KEYS}
    for theirs, value in langfuse_sdk.propagated(context.get_current() if inside is None else inside):
        if (key := LANGFUSE_KEYS.get(theirs, theirs)) == TAGS:
            entries[TAGS] = fitting_tags(f"{entries.get(TAGS, '')},{value}")
        else:
            entries.setdefault(key, value)
    if keys.SESSION not in entries:
        unnamed = fallback(inside)
        if session_id := unnamed.session_id if unnamed else process_default:
            entries[keys.SESSION] = session_id
    return entries


def with_fallback(stand_in: Fallback) -> Context:
    return context.set_value(_FALLBACK, stand_in)


def fallback(inside: Context | None = None) -> Fallback | None:
    found = context.get_value(_FALLBACK, inside)
    return found if isinstance(found, Fallback) else None


def adopt(context_id: object, stand_in: Fallback | None) -> None:
    """Offer an A2A `contextId` as the session of the request being served."""
    if stand_in and not stand_in.session_id and isinstance(context_id, str):
        shortened = context_id[:MAX_LENGTH]
        stand_in.session_id = shortened if is_valid(shortened) else None
