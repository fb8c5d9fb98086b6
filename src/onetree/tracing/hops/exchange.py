"""What one side of an A2A call sees of the request and the response, in the words of a span."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from onetree.tracing import keys
from onetree.tracing.a2a_wire import errors, methods
from onetree.tracing.a2a_wire.cards import CARD_METHOD
from onetree.tracing.a2a_wire.chunks import EVENT_ENDS, has_only_chunks, join_chunks
from onetree.tracing.a2a_wire.errors import CallError, read_error
from onetree.tracing.a2a_wire.methods import Call
from onetree.tracing.a2a_wire.reply import Reply
from onetree.tracing.a2a_wire.responses import MAX_BODY, ResponseReader, json_object
from onetree.tracing.a2a_wire.shapes import Json, Malformed, read_params, read_result, text_of
from onetree.tracing.a2a_wire.sse import TooLarge
from onetree.tracing.policy.content import MAX_VALUE

_MAX_UNREAD = 64 << 10
"""Bytes of chunks that may wait to be read."""
_MAX_CHANGES = 128
"""A span holds no more events than this."""


class Failure(NamedTuple):
    type: str
    message: str


class StateChange(NamedTuple):
    state: str
    time_ns: int


class Exchange:
    """It reads the bytes on the wire, and so works with any SDK and any framework."""

    def __init__(self) -> None:
        self.call: Call | None = None
        self.task_id: str | None = None
        self.context_id: str | None = None
        self.attributes: dict[str, Any] = {}
        self.changes: list[StateChange] = []
        self.status = 200
        self.reply = Reply(MAX_VALUE * 2)
        self.failure: Failure | None = None
        self.has_whole_response = False
        self.has_refusal = False
        """The agent has answered with an error that blames the call, and not itself."""
        self._started = time.monotonic()
        self._replies_to_task = False
        self._reader: ResponseReader | None = None
        self._is_readable = True
        self._is_between_events = False
        self._unread = bytearray()
        """Chunks of the answer, which are read together when something else arrives."""
        self._plain_body = bytearray()
        """The body of a response that holds no A2A results: a card, or the answer to an unknown method."""

    @property
    def method(self) -> str | None:
        if not self.call:
            return None
        return self.call.method

    @property
    def is_over(self) -> bool:
        """Whether the call has failed or its task has stopped, though the connection may still be open."""
        return self.failure is not None or (self.reply.over and self.reply.state is not None)

    @property
    def is_refused(self) -> bool:
        """Whether the agent turned the call down. One that broke or could not be reached has not."""
        return not self.reply.has_begun and (self.has_refusal or 300 <= self.status < 500)

    @property
    def document(self) -> Json:
        """The body of a successful response that holds no A2A results."""
        if self.status < 300:
            return json_object(self._plain_body)
        return {}

    def on_request(self, call: Call) -> None:
        self.call = call
        self.attributes[keys.METHOD] = call.method
        if call.method == CARD_METHOD:
            return
        self.attributes["a2a.protocol.version"] = call.version
        # The server will refuse a request of the wrong shape, and the span then shows that error.
        with suppress(Malformed):
            self._note_params(read_params(call))

    def on_headers(self, status: int, content_type: str) -> None:
        self.status = status
        self.attributes["http.response.status_code"] = status
        is_redirect = 300 <= status < 400
        if is_redirect:
            self._is_readable = False
        elif self.call and self.call.method != CARD_METHOD:
            self._reader = ResponseReader(self.call.binding, status, content_type)

    def on_piece(self, piece: bytes, *, is_compressed: bool = False) -> None:
        if is_compressed:
            self._is_readable = False
        if not self._is_readable:
            return
        if not self._reader:
            if len(self._plain_body) <= MAX_BODY:
                self._plain_body += piece
            return

        has_whole_events = self._is_between_events and piece.endswith(EVENT_ENDS)
        self._is_between_events = piece.endswith(EVENT_ENDS)
        self._unread += piece
        # The first chunk is timed, and a change of state or an error may end the call. The rest can wait.
        can_wait = self.reply.chunks and has_whole_events and has_only_chunks(piece)
        if not can_wait or len(self._unread) > _MAX_UNREAD:
            self.catch_up()

    def on_message(self, message: Json | None) -> None:
        """Take a result that needs no parsing, as gRPC's do not. None stands for one that cannot be read."""
        if message is None:
            self._is_readable = False
        elif self._is_readable:
            self._read([message])

    def on_body_end(self) -> None:
        self.has_whole_response = True
        self.catch_up()
        if not self.call:  # A call that is broken or unknown has no method, but its error should still show.
            document = self.document
            if "jsonrpc" in document and document.get("error"):
                self._note_error(read_error(document, None, methods.JSON_RPC))
        elif self._reader and self._is_readable:
            self._read(self._reader.close())
        if self._is_readable and self._lacks_outcome():
            self.fail("incomplete_stream", "The stream ended before the task did.")

    def on_task(self, task_id: str) -> None:
        """The response has named its task, for the first time."""

    def on_too_large(self, error: TooLarge) -> None:
        """The rest of the response passes through unread. A stock caller may still take it."""

    def catch_up(self) -> None:
        """Read the chunks that have waited."""
        if not (self._unread and self._reader and self.call):
            return
        unread = bytes(self._unread)
        self._unread.clear()
        if not self._reader.is_stream:
            self._read(self._reader.feed(unread))
            return
        for joined in join_chunks(unread, self.call):
            self._read(self._reader.feed(joined.piece))
            if not self._is_readable:
                return
            self.reply.chunks += joined.saved

    def fail(self, error_type: str, message: str) -> None:
        """The first failure counts. As for the caller, none does once the outcome stands."""
        self.catch_up()
        if not self.failure and not self.reply.is_final(replies_to_task=self._replies_to_task):
            self.failure = Failure(error_type, message)

    def _note_params(self, params: Json) -> None:
        message = params["message"]
        self._replies_to_task = bool(message.get("taskId"))
        if isinstance(params["taskId"], str):
            self.task_id = params["taskId"]
        if isinstance(message.get("contextId"), str):
            self.context_id = message["contextId"]
        self.attributes[keys.TASK] = self.task_id
        self.attributes[keys.MESSAGE] = message.get("messageId")
        self.attributes["a2a.message.reference_task_ids"] = message.get("referenceTaskIds")
        self.attributes["a2a.tenant"] = params.get("tenant")
        self.attributes[keys.INPUT] = text_of(message, "\n") or None

    def _read(self, results: Iterable[Any]) -> None:
        """After any of these errors the caller reads no further, and so neither does the hop."""
        has_reply = self.method in methods.WITH_REPLY
        is_protobuf_0_3 = bool(self.call and self.call.is_protobuf_0_3)
        try:
            for result in results:
                if has_reply:
                    self._note_result(read_result(result, is_protobuf_0_3=is_protobuf_0_3))
            return
        except CallError as error:
            self._note_error(error)
        except Malformed as error:
            if has_reply:
                self.fail("invalid_response", f"The response is no valid A2A. {error}")
        except TooLarge as error:
            self.on_too_large(error)
        self._is_readable = False

    def _note_result(self, result: Json) -> None:
        reply = self.reply
        had_chunks = bool(reply.chunks)
        had_task = bool(reply.task_id)
        earlier_state = reply.state
        reply.add(result)

        self.context_id = reply.context_id or self.context_id
        self.task_id = reply.task_id or self.task_id
        if reply.task_id and not had_task:
            self.on_task(reply.task_id)
        if reply.chunks and not had_chunks:
            self.attributes[keys.FIRST_CHUNK_MS] = round((time.monotonic() - self._started) * 1000, 1)
        if reply.state and reply.state != earlier_state:
            self.changes.append(StateChange(reply.state, time.time_ns()))
            del self.changes[:-_MAX_CHANGES]

    def _note_error(self, error: CallError) -> None:
        self.has_refusal = error.code != errors.INTERNAL and (error.status or 200) < 500
        error_type = error.reason or str(error.status or error.code or "error")
        if error.status and not error.code:
            self.fail(error_type, f"HTTP {error.status}: {error}")
        else:
            self.fail(error_type, str(error))

    def _lacks_outcome(self) -> bool:
        """Whether a response that has ended lacks its outcome. Only a stream must have the task's end."""
        reply = self.reply
        if self.method not in methods.WITH_REPLY or self.status >= 300:
            return False
        if self._reader:
            is_stream = self._reader.is_stream
        else:
            is_stream = self.method in methods.STREAMING
        return not reply.has_begun or (is_stream and reply.running and not reply.over)
