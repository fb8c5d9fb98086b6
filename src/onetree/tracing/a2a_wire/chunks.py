"""Joins the chunks of a streamed answer, so that hundreds of them can be read as one.

Most events of a stream differ only in their text. Where such events append to an artifact, one event with
all their texts means the same:

    data: {… "append": true, "artifact": {"parts": [{"text": "Hel"}]}}
    data: {… "append": true, "artifact": {"parts": [{"text": "lo"}]}}
    data: {… "append": true, "artifact": {"parts": [{"text": "Hello"}]}}     is read in place of those two
"""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from onetree.tracing.a2a_wire.errors import CallError
from onetree.tracing.a2a_wire.methods import Call
from onetree.tracing.a2a_wire.responses import ResponseReader
from onetree.tracing.a2a_wire.shapes import read_result

EVENT_ENDS = (b"\n\n", b"\r\n\r\n")

_TEXT = re.compile(rb'"text": ?"((?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})++)"')
"""A field `text` whose value is a JSON string that is not empty."""
_MIN_RUN = 3
"""Fewer chunks are read sooner one by one."""
_TRIAL = "the text of a trial"


class Joined(NamedTuple):
    piece: bytes
    saved: int
    """How many chunks fewer there are than before."""


class _Event(NamedTuple):
    before: bytes
    text: bytes
    after: bytes


def has_only_chunks(events: bytes) -> bool:
    """A quick guess. It is never true of events among which is a status or an error."""
    return b'"artifact' in events and b'"status' not in events and b'"error"' not in events


def join_chunks(piece: bytes, call: Call) -> Iterator[Joined]:
    """Takes any piece of the stream that answers `call`. What cannot be joined comes back as it is."""
    end = b"\r\n\r\n" if b"\r\n\r\n" in piece else b"\n\n"
    segments = piece.split(end)
    if len(segments) <= _MIN_RUN:
        yield Joined(piece, 0)
        return

    # The piece may begin and end in the middle of an event.
    first, *whole, last = segments
    yield Joined(first + end, 0)
    events = (_take_apart(event + end) for event in whole)
    for (before, after), run in groupby(events, key=lambda event: (event.before, event.after)):
        texts = [event.text for event in run]
        if len(texts) >= _MIN_RUN and _are_utf_8(texts) and _appends_its_text(before, after, call):
            yield Joined(before + b"".join(texts) + after, len(texts) - 1)
        else:
            yield Joined(b"".join(before + text + after for text in texts), 0)
    yield Joined(last, 0)


def _take_apart(event: bytes) -> _Event:
    found = _TEXT.search(event)
    if not found:
        return _Event(event, b"", b"")
    return _Event(event[: found.start(1)], found[1], event[found.end(1) :])


def _appends_its_text(before: bytes, after: bytes, call: Call) -> bool:
    """Whether such an event appends its text to an artifact, and does no more. A trial shows that."""
    reader = ResponseReader(call.binding, 200, "text/event-stream")
    try:
        (result,) = reader.feed(before + _TRIAL.encode() + after)
        update = read_result(result, is_protobuf_0_3=call.is_protobuf_0_3)
    except (CallError, ValueError):
        return False
    artifact = update.get("artifact", {})
    is_appended = bool(update.get("append") and artifact.get("artifactId"))
    return is_appended and artifact.get("parts") == [{"text": _TRIAL}]


def _are_utf_8(texts: list[bytes]) -> bool:
    """A caller fails on half a character, so joining must not make it whole."""
    try:
        b" ".join(texts).decode()
    except UnicodeDecodeError:
        return False
    return True
