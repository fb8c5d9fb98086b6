"""Splits a stream of server-sent events.

httpx-sse pulls from a response, which a hop that only listens cannot do. It also has no limit of size.
"""

from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import NamedTuple


class TooLarge(ValueError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"It is larger than {limit >> 20} MB.")


class ServerEvent(NamedTuple):
    name: bytes
    data: bytes


class EventParser:
    """Give it the stream's bytes in pieces of any size."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._line = bytearray()
        self._is_after_cr = False
        self._name = b""
        self._data = bytearray()

    def feed(self, piece: bytes) -> Iterator[ServerEvent]:
        """The events that this piece completes. Raises `TooLarge` for one that outgrows the limit."""
        if not piece:
            return
        # A line may end in CR, LF or both, and a piece may end between the two.
        if self._is_after_cr:
            piece = piece.removeprefix(b"\n")
        self._is_after_cr = piece.endswith(b"\r")

        for segment in piece.splitlines(keepends=True):
            self._line += segment
            if len(self._line) + len(self._data) > self._limit:
                raise TooLarge(self._limit)
            if not segment.endswith((b"\n", b"\r")):
                continue
            if not self._line.isspace():
                self._end_line()
            else:
                yield self.flush()

    def flush(self) -> ServerEvent:
        """The event so far. Call it at the end too, as some servers leave out the last blank line."""
        self._end_line()
        event = ServerEvent(self._name, bytes(self._data).strip())
        self._name = b""
        self._data.clear()
        return event

    def _end_line(self) -> None:
        field, _, value = bytes(self._line).removeprefix(BOM_UTF8).rstrip(b"\r\n").partition(b":")
        self._line.clear()
        if field == b"data":
            self._data += value.removeprefix(b" ") + b"\n"
        elif field == b"event":
            self._name = value.strip().lower()
