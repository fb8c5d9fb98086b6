"""Sends one message and follows its task: on a stream while there is one, and by polling otherwise."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Any

import httpx

from onetree.agents.delegation.connection import Refusal, is_broken
from onetree.agents.delegation.transport import Transport
from onetree.tracing.hops.reply import COMPLETED, INPUT_REQUIRED, Reply
from onetree.tracing.hops.wire import RUNNING

MAX_ANSWER = 200_000
"""Characters of an answer that the model gets. A mark says how many more there were."""
_CANCEL_TIMEOUT, _ID_TIMEOUT, _LAST_WORDS_TIMEOUT = 3, 1, 1
_RETRY_DELAYS = (0.1, 0.5, 2)
"""Before each try to reach a child again. A try that gets through starts the count again."""
_MAX_POLL_SECONDS = 10
_WHOLE_HISTORY = 1_000_000
"""The answer may be in the history, which the JavaScript SDK 0.3 leaves out unless a length is asked for."""
# These are the error codes for "method not found" and "unsupported operation".
_NOT_OFFERED = (-32601, -32004)
_INTERNAL_ERROR = -32603


class Call:
    def __init__(self, transport: Transport, streaming: bool, on_status: Callable[[str], None]) -> None:
        self.reply = Reply(MAX_ANSWER)
        self._transport, self._streaming, self._on_status = transport, streaming, on_status
        self._heard = asyncio.Event()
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
                await asyncio.wait_for(self._heard.wait(), _ID_TIMEOUT)
            raise
        except (Refusal, httpx.HTTPError) as error:
            if not (self._heard.is_set() and is_broken(error)):
                raise
            self.reply.running = not self._has_stopped()
        finally:
            sending.cancel()
            await asyncio.gather(sending, return_exceptions=True)
        if not self._heard.is_set() or (self.reply.running and not self.reply.task_id):
            raise httpx.ReadError("The response ended before the answer did.")
        await self._wait_for_end()
        if self._streaming and self.reply.state in (COMPLETED, INPUT_REQUIRED) and not self.reply.said:
            with suppress(Refusal, httpx.HTTPError, ValueError):  # The answer may be only in the stored task.
                await self._get_task()
        return self.reply

    async def cancel(self) -> None:
        if self.reply.running and self.reply.task_id:
            with suppress(Refusal, httpx.HTTPError, ValueError, TimeoutError):
                async with asyncio.timeout(_CANCEL_TIMEOUT):
                    await self._transport.perform("tasks/cancel", {"id": self.reply.task_id})

    async def _send(self, message: dict[str, Any]) -> None:
        params = {"message": message, "configuration": {"blocking": True}}
        if self._streaming:
            try:
                return await self._read("message/stream", params)
            except Refusal as refusal:
                if self._heard.is_set() or refusal.code not in _NOT_OFFERED:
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
            self._heard.clear()
            try:
                await self._pick_up()
                failures = 0
            except (Refusal, httpx.HTTPError) as error:
                failures = 0 if self._heard.is_set() else failures + 1
                if not _may_pass(error) or failures == len(_RETRY_DELAYS):
                    raise

    async def _pick_up(self) -> None:
        """A server that resumes with the whole task loses nothing. From any other, fetch it at the end."""
        self._has_gap = True
        if self._streaming and self.reply.running:
            try:
                await self._read("tasks/resubscribe", {"id": self.reply.task_id})
            except Refusal as refusal:
                if is_broken(refusal):
                    raise
                self._streaming = False  # Either it cannot resume a stream, or the task has ended.
            if self._heard.is_set() and (self.reply.running or not self._has_gap):
                return
        await self._get_task()
        self._has_gap = False

    async def _get_task(self) -> None:
        await self._read("tasks/get", {"id": self.reply.task_id, "historyLength": _WHOLE_HISTORY})

    async def _read(self, method: str, params: dict[str, Any]) -> None:
        """Read a response until it ends. One that stays open after its task has stopped is soon left."""
        # The stream of a reply may open with the task as it was, still asking.
        may_be_stale = "taskId" in params.get("message", ())
        stopped = False
        try:
            async with (
                asyncio.timeout(None) as limit,
                aclosing(self._transport.call(method, params)) as results,
            ):
                async for result in results:
                    self._take(result)
                    stopped = self._has_stopped() and (self.reply.over or not may_be_stale)
                    now = asyncio.get_running_loop().time()
                    limit.reschedule(now + _LAST_WORDS_TIMEOUT if stopped else None)
        except (TimeoutError, Refusal, httpx.HTTPError, ValueError):
            if not stopped:  # Nothing that goes wrong after the end takes the answer away.
                raise

    def _has_stopped(self) -> bool:
        """After a message, a task that is still working may yet go on."""
        return self._heard.is_set() and not self.reply.running and self.reply.state not in RUNNING

    def _take(self, result: dict[str, Any]) -> None:
        reply, note = self.reply, self.reply.note
        try:
            reply.add(result)
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError("It is not a task, a message or an update.") from error
        if reply.state or reply.running or reply.over:
            self._heard.set()
        if "id" in result:  # Only a whole task has this field.
            self._has_gap = False
        if reply.running and reply.note != note:
            self._on_status(reply.note)


def _may_pass(error: Exception) -> bool:
    """Asking for a task changes nothing, so it is safe to ask again after any fault of the server."""
    if isinstance(error, Refusal):
        return error.status >= 500 or error.status in (408, 429) or error.code == _INTERNAL_ERROR
    return is_broken(error)
