"""One A2A call, as seen on the wire by either side. It works with any SDK and any framework."""

import logging
import time
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

from opentelemetry.trace import Span, StatusCode
from pydantic_core import from_json

from onetree.tracing import content, keys
from onetree.tracing.boundary import Boundary
from onetree.tracing.hops import wire
from onetree.tracing.hops.reply import Reply

log = logging.getLogger(__name__)
P = ParamSpec("P")

MAX_BODY = 32 << 20
"""A larger body or event passes through unread."""
_MAX_TEXT = content.MAX_VALUE * 2

watching = Boundary("trace an A2A call")


def _reads_the_wire(function: Callable[P, None]) -> Callable[P, None]:
    """A peer may send anything. A message of the wrong shape is no fault of ours, and is passed over."""

    @wraps(function)
    def lenient(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            function(*args, **kwargs)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            log.debug("Could not read an A2A message.", exc_info=True)

    return lenient


def parse_call(body: bytes | bytearray) -> dict[str, Any] | None:
    """The JSON-RPC request in `body`, if it is one."""
    try:
        call = from_json(body) if b'"jsonrpc"' in body and len(body) <= MAX_BODY else None
    except ValueError:
        return None
    return call if isinstance(call, dict) and isinstance(call.get("method"), str) else None


def is_a2a(call: dict[str, Any]) -> bool:
    """MCP has `tasks/get` and `tasks/cancel` too, but calls their argument `taskId`."""
    params = call.get("params")
    is_mcp = call["method"].count("/") == 1 and isinstance(params, dict) and "taskId" in params
    return call["method"] in wire.METHODS and not is_mcp


class Hop:
    """Reads a request and its response, and writes what they say on a span. Call it inside `watching`."""

    def __init__(self, span: Span, method: str | None = None) -> None:
        self.span, self.method = span, method
        self.card: dict[str, Any] = {}
        self.context_id: str | None = None
        self.over = False
        """The response has said all there is to say, though the connection may still be open."""
        self._started = time.monotonic()
        self._status, self._streaming, self._finished = 200, False, False
        self._buffer = bytearray()
        self._data: list[bytes] = []
        self._attributes: dict[str, Any] = {}
        self._reply = Reply(_MAX_TEXT)
        self._error: tuple[str, str] | None = None

    @_reads_the_wire
    def request(self, call: dict[str, Any]) -> None:
        self.method, version = wire.METHODS[call["method"]]
        self.span.update_name(self.method)
        self._attributes.update({keys.METHOD: self.method, "a2a.protocol.version": version})
        params = call.get("params") or {}
        message = params.get("message") or {}
        self._learn(message.get("taskId") or params.get("taskId") or params.get("id"), message)
        self._attributes.update(
            {
                "a2a.message.id": message.get("messageId"),
                "a2a.message.reference_task_ids": message.get("referenceTaskIds"),
                "a2a.tenant": params.get("tenant"),
                keys.INPUT: wire.text_of(message, "\n") or None,
            }
        )

    def response(self, status: int, content_type: str) -> None:
        self._status, self._streaming = status, content_type.startswith("text/event-stream")

    def feed(self, data: bytes) -> None:
        if len(self._buffer) <= MAX_BODY:
            self._buffer += data
        elif self._streaming:
            self._buffer[:] = data
        if self._streaming and b"\n" in data:
            *lines, rest = bytes(self._buffer).split(b"\n")
            self._buffer[:] = rest
            for line in lines:
                if line.startswith(b"data:"):
                    self._data.append(line[5:])
                elif self._data and line in (b"", b"\r"):
                    event, self._data = b"\n".join(self._data), []
                    self._read(event)

    def closed(self) -> None:
        """The response ended. A stream that ends while its task is running was cut."""
        if self._streaming and self._reply.state in wire.RUNNING:
            self.fail("incomplete_stream", "The stream ended before the task did.")

    def fail(self, error_type: str, message: str) -> None:
        if not self.over:
            self._error = self._error or (error_type, message)

    def finish(self, *, left_early: bool = False, peer: str = "") -> None:
        """Write it all on the span. `left_early` means that the caller stopped listening."""
        if self._finished:
            return
        self._finished = True
        if self._buffer and not self._streaming:
            self._read(bytes(self._buffer))
        reply, state = self._reply, self._reply.state
        if self._status >= 400:
            self._error = str(self._status), self._error[1] if self._error else f"HTTP {self._status}"
        elif state in wire.FAILED and self.method != "GetTask":
            self._error = self._error or (state, reply.note or "The task failed.")
        if self._error:
            self._attributes[keys.ERROR_TYPE] = self._error[0]
            self.span.set_status(StatusCode.ERROR, f"{peer}: {self._error[1]}" if peer else self._error[1])
        elif state == wire.CANCELED or (left_early and not self.over):
            self._attributes[keys.CANCELLED] = True
        if state or reply.chunks:
            self._attributes.update({keys.OUTPUT: reply.said or None, keys.CHUNKS: reply.chunks})
        self._attributes[keys.CONVERSATION] = self.context_id
        self.span.set_attributes({k: v for k, v in self._attributes.items() if v is not None})

    @_reads_the_wire
    def _read(self, body: bytes) -> None:
        reply = from_json(body)
        if self.method == wire.CARD_METHOD:
            self.card = {key: str(reply[key]) for key in ("name", "description", "version") if key in reply}
        elif "jsonrpc" in reply and (error := reply.get("error")):
            code = error["code"]
            self.fail(wire.ERROR_REASONS.get(code, str(code)), str(error.get("message")))
            self.over = True
        elif self.method:
            self._result(reply["result"])

    def _result(self, result: dict[str, Any]) -> None:
        reply = self._reply
        chunks, state = reply.chunks, reply.state
        reply.add(result)
        self.over = reply.over
        self.context_id = reply.context_id or self.context_id
        if reply.task_id:
            self._attributes[keys.TASK] = reply.task_id
        if reply.chunks and not chunks:
            self._attributes[keys.FIRST_CHUNK_MS] = round((time.monotonic() - self._started) * 1000, 1)
        if reply.state and reply.state != state:
            self._attributes[keys.STATE] = reply.state
            self.span.add_event("a2a.task.state_change", {keys.STATE: reply.state})

    def _learn(self, task_id: object, holder: dict[str, Any]) -> None:
        if isinstance(task_id, str):
            self._attributes[keys.TASK] = task_id
        if isinstance(context_id := holder.get("contextId"), str):
            self.context_id = context_id
