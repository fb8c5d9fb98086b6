"""Keeps content small: long values are cut, and inline media become notes."""

import json
import re
from contextlib import suppress
from itertools import chain
from json.encoder import encode_basestring
from typing import Any

from onetree.tracing.content import media_note
from onetree.tracing.policy.redaction import Redactor
from onetree.tracing.policy.redaction.engine import Pattern

MAX_VALUE = 64_000
"""Characters in one value."""
MAX_SPAN = 600_000
"""Characters in one span. At four bytes each that is still well under a request's 5 MB."""


_LEAST_KEPT = 250
"""Strings in JSON are not cut shorter than this, because half a password may not be known for one."""
_CONTEXT = 4000
"""Characters of a list that are read before its cut, so that a private key's header or a question counts."""
_NOTE = len("…[cut: 1,000,000 more characters]")
_BASE64 = Pattern(r"data:[\w.+-]+/[\w.+-]+;base64,[A-Za-z0-9+/=]{64,}|[A-Za-z0-9+/]{1000,}=*")
# A run of 1,000 characters covers a whole block of 500, so a glance at each block rules most texts out.
_BASE64_BLOCK = re.compile(r"(?s)(?:.{500})*?[A-Za-z0-9+/]{500}")


def shorten(text: str, limit: int, redactor: Redactor) -> str:
    """`text`, masked, with notes for inline media, in about `limit` characters. JSON stays JSON."""
    text = _without_media(text)
    if len(text) > limit > 1000 and text[0] in "[{":
        # A text that is no JSON, or is nested too deeply, is cut like any other.
        with suppress(ValueError, RecursionError):
            return _shorten_json(text, limit, redactor)
    if len(text) <= limit:
        return redactor.mask(text)
    return redactor.mask_start(text, limit)


def _without_media(text: str) -> str:
    if not _BASE64_BLOCK.match(text) and ";base64," not in text:
        return text
    pieces = []
    done = 0
    for start, end in _BASE64.places(text):
        pieces += [text[done:start], _media_note(text[start:end])]
        done = end
    return "".join([*pieces, text[done:]])


def _media_note(found: str) -> str:
    header, _, data = found.rpartition(";base64,")
    if not header and (data.isalpha() or data.islower() or data.isupper() or data.isdigit()):
        return data  # It is a long word or number, and not base64.
    return media_note(header.removeprefix("data:") or "base64 data", len(data.rstrip("=")) * 3 // 4)


def _shorten_json(text: str, limit: int, redactor: Redactor) -> str:
    """Cut the long strings inside, so that Langfuse can still show messages as a chat.

    What to keep is chosen by size alone, so that nothing is masked only to be thrown away.
    """

    def cut(value: Any, each: int) -> Any:
        if isinstance(value, dict):
            return {key: cut(item, each) for key, item in value.items()}
        if isinstance(value, list):
            return [cut(item, each) for item in value]
        if isinstance(value, str) and len(value) > each:
            return shorten(value, each, redactor)
        return value

    def masked(value: Any, each: int, room: int) -> str:
        written = json.dumps(cut(value, each), ensure_ascii=False)
        if len(written) > room:
            raise ValueError("Cutting its strings did not make the document short enough.")
        return redactor.mask(written)

    document = json.loads(text)
    for share in (2, 8, 64, 256):
        each = max(_LEAST_KEPT, limit // share)
        if _room_after(document, each, limit) >= 0:
            return masked(document, each, limit)

    # Only the last items of a list fit. In a conversation, those hold the question.
    each = max(_LEAST_KEPT, limit // 16)
    items = _list_in(document)
    earlier = items.copy()
    items.clear()
    room = _room_after(document, each, limit - 100)
    kept = _take_last(earlier, each, room)
    note = f"…[cut: {len(earlier):,} earlier items]"
    context = _take_last(earlier, each, each + _CONTEXT)
    items += context + kept
    document = json.loads(masked(document, each, limit + each + _CONTEXT))
    _list_in(document)[: len(context)] = [note]
    return json.dumps(document, ensure_ascii=False)


def _room_after(value: Any, each: int, room: int) -> int:
    """What is left of `room` if the value is written with its strings cut. It stops counting below zero."""
    if isinstance(value, str):
        note = _NOTE if len(value) > each else 0
        return room - len(encode_basestring(value[:each])) - note
    if not isinstance(value, dict | list):
        return room - len(str(value))
    room -= 2
    if isinstance(value, dict):
        items = chain.from_iterable(value.items())
    else:
        items = chain(value)
    for item in items:
        room = _room_after(item, each, room - 2)
        if room < 0:
            break
    return room


def _list_in(document: Any) -> list[Any]:
    if isinstance(document, dict):
        document = document.get("messages")
    if not isinstance(document, list):
        raise ValueError("The document has no list to shorten.")
    return document


def _take_last(items: list[Any], each: int, room: int) -> list[Any]:
    """Takes as many items off the end of the list as fit in `room`."""
    taken = []
    while items:
        room = _room_after(items[-1], each, room - 2)
        if room < 0:
            break
        taken.append(items.pop())
    return taken[::-1]
