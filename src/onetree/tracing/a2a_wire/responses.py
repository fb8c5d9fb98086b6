"""Turns the bytes of a response into its results. The caller and both hop spans read a response with this."""

import json
from collections.abc import Iterator
from typing import Any

from onetree.tracing.a2a_wire.errors import read_error
from onetree.tracing.a2a_wire.methods import JSON_RPC
from onetree.tracing.a2a_wire.shapes import Json, Malformed, read_result, text_of
from onetree.tracing.a2a_wire.sse import EventParser, ServerEvent, TooLarge

MAX_BODY = 32 << 20
"""Bytes in a body, or in one event of a stream."""

_KEEP_ALIVE_NAMES = (b"ping", b"heartbeat", b"keepalive", b"keep-alive")
_EMPTY_DATA = (b"", b"{}", b"[DONE]")


class ResponseReader:
    """Call `feed` with each piece of the body, and then `close`. Each yields the results that are complete.

    They raise `CallError` for an error that the response reports, `Malformed` for what is not A2A, and
    `TooLarge` past the limit.
    """

    def __init__(self, binding: str, status: int, content_type: str, limit: int = MAX_BODY) -> None:
        self._binding = binding
        if 200 <= status < 300:
            self._error_status = None
        else:
            self._error_status = status
        self.is_stream = not self._error_status and content_type.lower().startswith("text/event-stream")
        self._limit = limit
        self._events = EventParser(limit)
        self._body = bytearray()

    def feed(self, piece: bytes) -> Iterator[Any]:
        if self.is_stream:
            for event in self._events.feed(piece):
                if not _is_keep_alive(event):
                    yield self._result_in(parse(event.data))
            return
        self._body += piece
        if len(self._body) > self._limit:
            raise TooLarge(self._limit)

    def close(self) -> Iterator[Any]:
        if self._error_status:
            raise read_error(json_object(self._body), self._error_status, self._binding)
        if not self.is_stream:
            yield self._result_in(parse(self._body))
            return
        last = self._events.flush()
        # Half an event is no JSON. It means that the stream broke, which the missing results will show.
        document = json_object(last.data)
        if document and not _is_keep_alive(last):
            yield self._result_in(document)

    def _result_in(self, document: object) -> Any:
        if not isinstance(document, dict):
            raise Malformed("It is not a JSON object.")
        if document.get("error"):
            error = read_error(document, None, self._binding)
            # Some agents send the failed task beside the error, and either may have the reason.
            note = _status_note(document.get("result"))
            if note not in str(error):
                error.args = (f"{error}: {note}",)
            raise error
        if self._binding == JSON_RPC:
            if "result" not in document:
                raise Malformed("It is neither a result nor an error of JSON-RPC.")
            return document["result"]
        if isinstance(document.get("message"), str):  # An error of 0.3 has only a message.
            raise read_error(document, None, self._binding)
        return document


def parse(body: bytes | bytearray) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"It is not JSON: {error}") from None


def json_object(body: bytes | bytearray) -> Json:
    """The object in `body`, or an empty one if it holds none or is past the limit."""
    if len(body) > MAX_BODY:
        return {}
    try:
        document = parse(body)
    except Malformed:
        return {}
    if not isinstance(document, dict):
        return {}
    return document


def json_rpc_request(body: bytes | bytearray) -> Json:
    """As `json_object`, but a body that cannot be JSON-RPC is not parsed."""
    if b'"jsonrpc"' in body:
        return json_object(body)
    return {}


def _status_note(result: object) -> str:
    try:
        status = read_result(result).get("status", {})
    except Malformed:
        return ""
    return text_of(status.get("message", {}), " ")


def _is_keep_alive(event: ServerEvent) -> bool:
    return event.name in _KEEP_ALIVE_NAMES or event.data in _EMPTY_DATA
