"""One A2A call, as seen on the wire by either side. It works with any SDK and any framework."""

import logging
import time
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

from opentelemetry.trace import Span, StatusCode
from pydantic_core import from_json

from onetree.tracing import content, keys, sessions
from onetree.tracing.boundary import Boundary
from onetree.tracing.hops import protobuf_0_3, wire
from onetree.tracing.hops.bindings import MAX_BODY, Call
from onetree.tracing.hops.reply import Reply

log = logging.getLogger(__name__)
P = ParamSpec("P")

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
        self._has_envelope, self._is_protobuf_0_3 = True, False
        self._buffer = bytearray()
        self._data = bytearray()
        self._attributes: dict[str, Any] = {}
        self._reply = Reply(_MAX_TEXT)
        self._error: tuple[str, str] | None = None

    @_reads_the_wire
    def request(self, call: Call) -> None:
        self.method, self._has_envelope = call.method, call.binding == "JSONRPC"
        self._is_protobuf_0_3 = call.version == "0.3" and not self._has_envelope
        self._streaming = call.binding == "GRPC" and call.method in wire.STREAMING
        self.span.update_name(self.method)
        self._attributes.update(
            {keys.METHOD: self.method, "a2a.protocol.version": call.version, keys.TASK: call.task_id}
        )
        params = protobuf_0_3.params(call.params or {}) if self._is_protobuf_0_3 else call.params or {}
        message = params.get("message") or {}
        self._learn(
            call.task_id or message.get("taskId") or params.get("taskId") or params.get("id"), message
        )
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
                    self._data += line[5:] + b"\n" if len(self._data) <= MAX_BODY else b""
                elif self._data and line in (b"", b"\r"):
                    event, self._data = bytes(self._data), bytearray()
                    self._read(event)

    @_reads_the_wire
    def take(self, result: dict[str, Any]) -> None:
        """Read a result that needs no parsing, as gRPC's do not."""
        self._result(result)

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
            error_type, message = self._error or ("", f"HTTP {self._status}")
            self._error = error_type if error_type in wire.REASONS else str(self._status), message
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

    def finish_served(self, fallback: sessions.Fallback, *, left_early: bool) -> None:
        """As `finish`, on a server. If the caller named no session, the span gets the `contextId`."""
        self.finish(left_early=left_early)
        sessions.adopt(self.context_id, fallback)
        if session_id := sessions.current().get(keys.SESSION):
            self.span.set_attribute(keys.SESSION, session_id)

    @_reads_the_wire
    def _read(self, body: bytes) -> None:
        if len(body) > MAX_BODY:
            return
        reply = from_json(body)
        if self.method == wire.CARD_METHOD:
            self.card = dict(reply) if self._status < 400 else {}
        elif (error := reply.get("error")) and ("jsonrpc" in reply or not self._has_envelope):
            self.fail(*wire.error_in(error))
            self.over = True
        elif self._has_envelope:
            if self.method:
                self._result(reply["result"])
        elif self._status >= 400:  # An error of 0.3 has only a message.
            self.fail(str(self._status), str(reply["message"]))
        else:
            self._result(reply)

    def _result(self, result: dict[str, Any]) -> None:
        reply = self._reply
        chunks, state = reply.chunks, reply.state
        reply.add(protobuf_0_3.result(result) if self._is_protobuf_0_3 else result)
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
