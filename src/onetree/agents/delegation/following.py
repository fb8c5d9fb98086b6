"""Sends one message and follows its task: on a stream while there is one, and by polling otherwise."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Any

import httpx

from onetree.agents.delegation.connection import is_broken, reason_of
from onetree.agents.delegation.transport import Transport
from onetree.tracing.a2a_wire import errors
from onetree.tracing.a2a_wire.errors import CallError
from onetree.tracing.a2a_wire.reply import Reply
from onetree.tracing.a2a_wire.states import COMPLETED, FAILED, INPUT_REQUIRED

MAX_ANSWER = 200_000
"""Characters of an answer that the model gets. A mark says how many more there were."""
_CANCEL_TIMEOUT = 3
_ID_TIMEOUT = 1
_STREAM_END_TIMEOUT = 1
_RETRY_DELAYS = (0.1, 0.5, 2)
"""Before each try to reach a child again. A try that gets through starts the count again."""
_MAX_POLL_SECONDS = 10
_WHOLE_HISTORY = 1_000_000
"""The answer may be in the history, which the JavaScript SDK 0.3 leaves out unless a length is asked for."""
_NOT_OFFERED = (errors.METHOD_NOT_FOUND, errors.UNSUPPORTED)


class TaskFollower:
    def __init__(
        self,
        transport: Transport,
        streaming: bool,
        on_status: Callable[[str], None],
        deadline: asyncio.Timeout,
    ) -> None:
        self._deadline = deadline
        self.reply = Reply(MAX_ANSWER)
        self._transport = transport
        self._streaming = streaming
        self._on_status = on_status
        self._got_result = asyncio.Event()
        self._has_gap = False
        """Updates may have been missed since the whole task was last seen."""

    async def follow(self, message: dict[str, Any]) -> Reply:
        """The reply, once its task has ended or asks back."""
        sending = asyncio.create_task(self._send(message))
        try:
            await asyncio.shield(sending)
        except asyncio.CancelledError:
            # The task can be canceled only once its id has arrived.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._got_result.wait(), _ID_TIMEOUT)
            raise
        except (CallError, httpx.HTTPError) as error:
            if not (self._got_result.is_set() and is_broken(error)):
                raise
            self.reply.running = not self.reply.has_stopped
        finally:
            sending.cancel()
            await asyncio.gather(sending, return_exceptions=True)
        if not self._got_result.is_set() or (self.reply.running and not self.reply.task_id):
            raise httpx.ReadError("The response ended before the answer did.")
        await self._wait_for_end()
        if self._streaming and self.reply.state in (COMPLETED, INPUT_REQUIRED) and not self.reply.said:
            # The answer may be only in the stored task.
            with suppress(CallError, httpx.HTTPError, ValueError):
                await self._get_task()
        return self.reply

    async def cancel(self) -> None:
        if self.reply.running and self.reply.task_id:
            with suppress(CallError, httpx.HTTPError, ValueError, TimeoutError):
                async with asyncio.timeout(_CANCEL_TIMEOUT):
                    await self._transport.perform("tasks/cancel", {"id": self.reply.task_id})

    async def _send(self, message: dict[str, Any]) -> None:
        params = {"message": message, "configuration": {"blocking": True}}
        if self._streaming:
            try:
                return await self._read("message/stream", params)
            except CallError as error:
                if self._got_result.is_set() or error.code not in _NOT_OFFERED:
                    raise
                self._streaming = False
        await self._read("message/send", params)

    async def _wait_for_end(self) -> None:
        began = tried = time.monotonic()
        failures = 0
        while self.reply.running or self._has_gap:
            # Polls grow rarer as the task grows older. A stream that lasted is picked up again at once.
            pause = min((tried - began) / 3, _MAX_POLL_SECONDS) - (time.monotonic() - tried)
            await asyncio.sleep(max(pause, _RETRY_DELAYS[failures]))
            tried = time.monotonic()
            self._got_result.clear()
            try:
                await self._pick_up()
                failures = 0
            except (CallError, httpx.HTTPError) as error:
                if self._got_result.is_set():
                    failures = 0
                else:
                    failures += 1
                if not _may_pass(error) or failures == len(_RETRY_DELAYS):
                    raise

    async def _pick_up(self) -> None:
        """A server that resumes with the whole task loses nothing. From any other, fetch it at the end."""
        self._has_gap = True
        if self._streaming and self.reply.running:
            try:
                await self._read("tasks/resubscribe", {"id": self.reply.task_id})
            except CallError as error:
                if is_broken(error):
                    raise
                self._streaming = False  # Either it cannot resume a stream, or the task has ended.
            if self._got_result.is_set() and (self.reply.running or not self._has_gap):
                return
        await self._get_task()
        self._has_gap = False

    async def _get_task(self) -> None:
        await self._read("tasks/get", {"id": self.reply.task_id, "historyLength": _WHOLE_HISTORY})

    async def _read(self, method: str, params: dict[str, Any]) -> None:
        """Read a response until it ends. One that stays open after its task has stopped is soon left."""
        replies_to_task = "taskId" in params.get("message", ())
        stopped = False
        try:
            async with (
                asyncio.timeout(None) as limit,
                aclosing(self._transport.call(method, params, self._deadline)) as results,
            ):
                async for result in results:
                    self._take(result)
                    stopped = self.reply.is_final(replies_to_task=replies_to_task)
                    now = asyncio.get_running_loop().time()
                    limit.reschedule(now + _STREAM_END_TIMEOUT if stopped else None)
        except (TimeoutError, CallError, httpx.HTTPError, ValueError) as error:
            # Nothing that goes wrong after the end takes the answer away.
            if not stopped:
                raise
            # Some agents fail the task without a word, and then give the reason as an error.
            if isinstance(error, CallError) and self.reply.state == FAILED and not self.reply.note:
                self.reply.note = reason_of(error)

    def _take(self, result: dict[str, Any]) -> None:
        reply = self.reply
        note = self.reply.note
        reply.add(result)
        if reply.has_begun:
            self._got_result.set()
        if "id" in result:  # Only a whole task has this field.
            self._has_gap = False
        if reply.running and reply.note != note:
            self._on_status(reply.note)


def _may_pass(error: Exception) -> bool:
    """Asking for a task changes nothing, so it is safe to ask again after any fault of the server."""
    if isinstance(error, CallError):
        status = error.status or 200
        return status >= 500 or status in (408, 429) or error.code == errors.INTERNAL
    return is_broken(error)
