"""Waits for a model that is silent or busy, for a limited time, and shows the wait as progress.

This is the only place that repeats a model call. The SDKs' own retries are off, since they wait unseen and
would multiply with those of Strands.
"""

import asyncio
import random
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from itertools import count
from typing import TypeVar

from strands.types.exceptions import ModelThrottledException

from onetree.agents.models.endings import BROKEN_OFF, Ending, current_ending, cut_short
from onetree.agents.models.errors import ModelError
from onetree.agents.turn import show_wait
from onetree.errors import Problem
from onetree.settings import load_settings

Event = TypeVar("Event")

_NOTE_SECONDS = 5
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 20
_RETRIES_AFTER_A_FAULT = 2
_LONGEST_PREAMBLE = 3
"""More events than this show a model at work: LangChain passes on some models' thoughts as empty events."""


class Unanswered(Problem):
    """The model was silent or busy for too long, or its account cannot pay for the request."""


async def with_retries(
    call: Callable[[], AsyncGenerator[Event]], is_output: Callable[[Event], bool], ending: Ending
) -> AsyncGenerator[Event]:
    """The events of one model call. It is repeated only while it has given no output, so no text doubles."""
    with _Wait() as wait:
        for attempt in count():
            preamble: list[Event] | None = []
            ending.reason = None
            ending.has_end_mark = False
            ending.error_code = None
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
                await wait.before_retry(error, attempt, ending, is_midway=preamble is None)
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

    async def before_retry(self, error: Exception, attempt: int, ending: Ending, is_midway: bool) -> None:
        """Pause if another try makes sense, and raise otherwise."""
        judged = ModelError.read(error, ending.error_code)
        said = judged.message or error
        if judged.is_billing:
            raise Unanswered(
                f"The account for {self._model} is out of credit, or has reached a spend limit. "
                f"Check its billing. It said: {said}"
            ) from error
        if judged.is_too_large:
            raise Unanswered(
                f"The request is too large for {self._model}. Shorten the question, start a new "
                f"conversation, or raise the account's limit. It said: {said}"
            ) from error
        if is_midway and (judged.is_busy or judged.is_fault):
            raise cut_short(BROKEN_OFF) from error
        # Strands would try again after this class of error, whatever has been decided here.
        if isinstance(error, ModelThrottledException) and isinstance(error.__cause__, Exception):
            error = error.__cause__
        if judged.is_busy:
            self._busy = error
        elif judged.is_fault and self._faults < _RETRIES_AFTER_A_FAULT:
            self._faults += 1
        else:
            raise error
        backoff = min(_FIRST_PAUSE * 2 ** min(attempt, 10), _LONGEST_PAUSE) * random.uniform(0.75, 1)
        pause = max(backoff, judged.retry_after)
        if self._loop.time() + pause >= self._since + self._limit:
            if judged.is_busy:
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
