"""Waits for a model that is silent or busy, for a limited time, and shows the wait as progress.

This is the only place that repeats a model call. The SDKs' own retries are off, since they wait unseen and
would multiply with those of Strands.
"""

import asyncio
import random
import re
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from itertools import count
from typing import TypeVar

from onetree.agents.models.endings import BROKEN_OFF, Ending, current_ending, cut_short
from onetree.agents.turn import show_wait
from onetree.errors import Problem
from onetree.retry_after import retry_after
from onetree.settings import load_settings

Event = TypeVar("Event")

_NOTE_SECONDS = 5
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 20
_RETRIES_AFTER_A_FAULT = 2
_LONGEST_PREAMBLE = 3
"""More events than this show a model at work: LangChain passes on some models' thoughts as empty events."""
_BUSY_STATUSES = (429, 503, 529)
_BUSY_WORDS = re.compile(r"throttl|rate.?limit|overloaded|too many requests|serviceunavailable", re.I)
_OUT_OF_CREDIT = "insufficient_quota"
# Each SDK and HTTP library has its own classes for these, with no common base.
_BROKEN_CLASSES = re.compile(r"Connect|Timeout|Protocol|ReadError|ResponseStreaming")


class Unanswered(Problem):
    """The model was silent or busy for too long."""


async def with_retries(
    call: Callable[[], AsyncGenerator[Event]], is_output: Callable[[Event], bool], ending: Ending
) -> AsyncGenerator[Event]:
    """The events of one model call. It is repeated only while it has given no output, so no text doubles."""
    with _Wait() as wait:
        for attempt in count():
            preamble: list[Event] | None = []
            ending.reason = None
            ending.has_end_mark = False
            try:
                async with aclosing(call()) as events:
                    while True:
                        event = await wait.for_next(events, ending)
                        if event is None:
                            break
                        if preamble is not None and not is_output(event):
                            preamble.append(event)
                            if len(preamble) > _LONGEST_PREAMBLE:
                                wait.start_again()
                            continue
                        wait.start_again()
                        for each in (*(preamble or ()), event):
                            yield each
                        preamble = None
            except Problem:
                raise
            except Exception as error:
                await wait.before_retry(error, attempt, is_midway=preamble is None)
            else:
                for each in preamble or ():
                    yield each
                return


class _Wait:
    """The time since the call began, or since the model last gave output."""

    def __init__(self) -> None:
        settings = load_settings()
        self._model = settings.model
        self._limit = settings.model_timeout
        self._loop = asyncio.get_running_loop()
        self._since = self._loop.time()
        self._busy: Exception | None = None
        self._is_shown = False
        self._faults = 0
        self._interval = min(_NOTE_SECONDS, self._limit / 3)

    def __enter__(self) -> "_Wait":
        self._timer = self._loop.call_later(self._interval, self._tick)
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()

    def start_again(self) -> None:
        self._since = self._loop.time()
        self._busy = None
        if self._is_shown:
            self._is_shown = False
            show_wait("answering", is_over=True)

    async def for_next(self, events: AsyncGenerator[Event], ending: Ending) -> Event | None:
        token = current_ending.set(ending)
        try:
            async with asyncio.timeout_at(self._since + self._limit) as limit:
                return await anext(events, None)
        except TimeoutError:
            if limit.expired():
                raise self._too_long() from None
            raise
        finally:
            current_ending.reset(token)

    async def before_retry(self, error: Exception, attempt: int, is_midway: bool) -> None:
        """Pause if another try makes sense, and raise otherwise."""
        if _OUT_OF_CREDIT in str(error):
            raise Unanswered(f"The account for {self._model} is out of credit. Check its billing.") from error
        is_busy = _is_busy(error)
        if is_midway and (is_busy or _is_fault(error)):
            raise cut_short(BROKEN_OFF) from error
        if is_busy:
            self._busy = error
        elif _is_fault(error) and self._faults < _RETRIES_AFTER_A_FAULT:
            self._faults += 1
        else:
            raise error
        backoff = min(_FIRST_PAUSE * 2 ** min(attempt, 10), _LONGEST_PAUSE) * random.uniform(0.75, 1)
        pause = max(backoff, _requested_pause(error))
        if self._loop.time() + pause >= self._since + self._limit:
            if is_busy:
                raise self._too_long() from error
            raise error
        self._show()
        await asyncio.sleep(pause)

    def _tick(self) -> None:
        if self._loop.time() - self._since >= self._interval * 0.9:
            self._show()
        self._timer = self._loop.call_later(self._interval, self._tick)

    def _show(self) -> None:
        self._is_shown = True
        if self._busy:
            why = ", which is throttled"
        else:
            why = ""
        show_wait(f"waiting for the model{why} ({self._loop.time() - self._since:.0f} s of {self._limit:g})")

    def _too_long(self) -> Unanswered:
        if self._busy:
            return Unanswered(
                f"The model {self._model} is throttled or overloaded, and cannot answer within "
                f"{self._limit:g} s. Ask again later, raise its quota, or raise ONETREE_MODEL_TIMEOUT. "
                f"It said: {self._busy}"
            )
        return Unanswered(
            f"The model {self._model} sent nothing for {self._limit:g} s. "
            "Check that its server is well, or raise ONETREE_MODEL_TIMEOUT if it is only slow."
        )


def _is_busy(error: Exception) -> bool:
    """An error inside a stream has no status of its own, so its words must tell."""
    if type(error).__name__ == "ModelThrottledException" or _status(error) in _BUSY_STATUSES:
        return True
    return _status(error) < 400 and bool(_BUSY_WORDS.search(str(error)))


def _is_fault(error: Exception) -> bool:
    """Whether the server or the way to it failed, and not the request."""
    status = _status(error)
    if (status) >= 400:
        return status >= 500 or status in (408, 409)
    return any(_BROKEN_CLASSES.search(kind.__name__) for kind in type(error).__mro__)


def _status(error: Exception) -> int:
    return next((status for status, _ in _responses(error)), 0)


def _requested_pause(error: Exception) -> float:
    seconds = next((headers.get("retry-after", "") for _, headers in _responses(error)), "")
    return retry_after(seconds) or 0


def _responses(error: BaseException | None) -> Iterator[tuple[int, dict[str, str]]]:
    """The status and headers behind an error of boto3 or of another SDK, however it was wrapped."""
    while error:
        response = getattr(error, "response", None)
        if isinstance(response, dict):
            about = response.get("ResponseMetadata", {})
            yield about.get("HTTPStatusCode", 0), about.get("HTTPHeaders", {})
        elif response is not None:
            yield response.status_code, response.headers
        error = error.__cause__
