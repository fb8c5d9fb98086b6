"""One side of an A2A call: reads the request and the response, and writes what they say on a span."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from opentelemetry.trace import Span, StatusCode

from onetree.tracing import keys, sessions
from onetree.tracing.a2a_wire import methods, states
from onetree.tracing.a2a_wire.cards import CARD_METHOD
from onetree.tracing.a2a_wire.errors import CallError, read_error
from onetree.tracing.a2a_wire.methods import Call
from onetree.tracing.a2a_wire.reply import Reply
from onetree.tracing.a2a_wire.responses import MAX_BODY, ResponseReader, json_object
from onetree.tracing.a2a_wire.shapes import Json, Malformed, read_params, read_result, text_of
from onetree.tracing.a2a_wire.sse import TooLarge
from onetree.tracing.guard import suppress_errors
from onetree.tracing.policy.content import MAX_VALUE

watching = suppress_errors("trace an A2A call")


class _Failure(NamedTuple):
    type: str
    message: str


class Hop:
    """It works with any SDK and any framework. Call its methods inside `watching`."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self.call: Call | None = None
        self.context_id: str | None = None
        self._started = time.monotonic()
        self._attributes: dict[str, Any] = {}
        self._replies_to_task = False
        self._status = 200
        self._reader: ResponseReader | None = None
        self._plain_body = bytearray()
        """The body of a response that holds no A2A results: a card, or the answer to an unknown method."""
        self._is_readable = True
        self._reply = Reply(MAX_VALUE * 2)
        self._failure: _Failure | None = None
        self._is_finished = False

    @property
    def method(self) -> str | None:
        if not self.call:
            return None
        return self.call.method

    @property
    def is_over(self) -> bool:
        """Whether the call has failed or its task has stopped, though the connection may still be open."""
        has_task = self._reply.state is not None
        return self._failure is not None or (has_task and self._reply.over)

    @property
    def document(self) -> Json:
        """The body of a successful response that holds no A2A results."""
        if self._status < 300:
            return json_object(self._plain_body)
        return {}

    def on_request(self, call: Call) -> None:
        self.call = call
        if call.method == CARD_METHOD or not self.span.is_recording():
            return
        self.span.update_name(call.method)
        self._attributes[keys.METHOD] = call.method
        self._attributes["a2a.protocol.version"] = call.version
        # The server will refuse a request of the wrong shape, and the span then shows that error.
        with suppress(Malformed):
            self._note_params(read_params(call))

    def on_headers(self, status: int, content_type: str) -> None:
        self._status = status
        is_redirect = 300 <= status < 400
        if is_redirect:
            self._is_readable = False
        elif self.call and self.call.method != CARD_METHOD:
            self._reader = ResponseReader(self.call.binding, status, content_type)

    def on_piece(self, piece: bytes, *, is_compressed: bool = False) -> None:
        if is_compressed:
            self._is_readable = False
        if self._reader and self._is_readable:
            self._read(self._reader.feed(piece))
        elif self._is_readable and len(self._plain_body) <= MAX_BODY:
            self._plain_body += piece

    def on_message(self, message: Json | None) -> None:
        """Take a result that needs no parsing, as gRPC's do not. None stands for one that cannot be read."""
        if message is None:
            self._is_readable = False
        elif self._is_readable:
            self._read([message])

    def on_body_end(self) -> None:
        if not self.call:  # A call that is broken or unknown has no method, but its error should still show.
            document = self.document
            if "jsonrpc" in document and document.get("error"):
                self._note_error(read_error(document, None, methods.JSON_RPC))
        elif self._reader and self._is_readable:
            self._read(self._reader.close())
        if self._is_readable and self._lacks_outcome():
            self.fail("incomplete_stream", "The stream ended before the task did.")

    def fail(self, error_type: str, message: str) -> None:
        """The first failure counts. As for the caller, none does once the outcome stands."""
        if not self._failure and not self._reply.is_final(replies_to_task=self._replies_to_task):
            self._failure = _Failure(error_type, message)

    def finish(self, *, left_early: bool = False, peer: str = "") -> None:
        """Write it all on the span. `left_early` means that the caller stopped listening."""
        if self._is_finished:
            return
        self._is_finished = True
        reply = self._reply

        failure = self._failure
        if not failure and self._status >= 400:
            failure = _Failure(str(self._status), f"HTTP {self._status}")
        if not failure and reply.state in states.FAILURES and self.method != "GetTask":
            failure = _Failure(str(reply.state), reply.note or "The task failed.")

        if failure:
            self._attributes[keys.ERROR_TYPE] = failure.type
            self.span.set_status(StatusCode.ERROR, f"{peer}: {failure.message}" if peer else failure.message)
        elif reply.state == states.CANCELED or (left_early and not reply.over and not reply.has_stopped):
            self._attributes[keys.CANCELLED] = True
        if reply.state or reply.chunks:
            self._attributes[keys.OUTPUT] = reply.said or None
            self._attributes[keys.CHUNKS] = reply.chunks
        self._attributes[keys.CONVERSATION] = self.context_id
        self.span.set_attributes({key: value for key, value in self._attributes.items() if value is not None})

    def finish_served(self, request: sessions.RequestSession, *, left_early: bool) -> None:
        """As `finish`, on a server. If the caller named no session, the span gets the `contextId`."""
        self.finish(left_early=left_early)
        sessions.adopt(self.context_id, request)
        session_id = sessions.current().get(keys.SESSION)
        if session_id:
            self.span.set_attribute(keys.SESSION, session_id)

    def _note_params(self, params: Json) -> None:
        message = params["message"]
        self._replies_to_task = bool(message.get("taskId"))
        if isinstance(params["taskId"], str):
            self._attributes[keys.TASK] = params["taskId"]
        if isinstance(message.get("contextId"), str):
            self.context_id = message["contextId"]
        self._attributes["a2a.message.id"] = message.get("messageId")
        self._attributes["a2a.message.reference_task_ids"] = message.get("referenceTaskIds")
        self._attributes["a2a.tenant"] = params.get("tenant")
        self._attributes[keys.INPUT] = text_of(message, "\n") or None

    def _read(self, results: Iterable[Any]) -> None:
        """After any of these errors the caller reads no further, and so neither does the hop."""
        try:
            for result in results:
                if self.call and self.call.method in methods.WITH_REPLY:
                    self._note_result(read_result(result, is_protobuf_0_3=self.call.is_protobuf_0_3))
            return
        except CallError as error:
            self._note_error(error)
        except Malformed as error:
            if self.method in methods.WITH_REPLY:
                self.fail("invalid_response", f"The response is no valid A2A. {error}")
        except TooLarge:
            pass  # The response passes through unread.
        self._is_readable = False

    def _note_result(self, result: Json) -> None:
        reply = self._reply
        had_chunks = bool(reply.chunks)
        earlier_state = reply.state
        reply.add(result)

        self.context_id = reply.context_id or self.context_id
        if reply.task_id:
            self._attributes[keys.TASK] = reply.task_id
        if reply.chunks and not had_chunks:
            self._attributes[keys.FIRST_CHUNK_MS] = round((time.monotonic() - self._started) * 1000, 1)
        if reply.state and reply.state != earlier_state:
            self._attributes[keys.STATE] = reply.state
            self.span.add_event("a2a.task.state_change", {keys.STATE: reply.state})

    def _note_error(self, error: CallError) -> None:
        error_type = error.reason or str(error.status or error.code or "error")
        if error.status and not error.code:
            self.fail(error_type, f"HTTP {error.status}: {error}")
        else:
            self.fail(error_type, str(error))

    def _lacks_outcome(self) -> bool:
        """Whether a response that has ended lacks its outcome. Only a stream must have the task's end."""
        reply = self._reply
        if self.method not in methods.WITH_REPLY or self._status >= 300:
            return False
        if self._reader:
            is_stream = self._reader.is_stream
        else:
            is_stream = self.method in methods.STREAMING
        return not reply.has_begun or (is_stream and reply.running and not reply.over)
