"""Keeps a generator's context from leaking to its consumer, and from getting lost between its steps.

A generator runs in the context of whoever asks for its next item. What it sets there stays set while it is
suspended, and is missing if the next step runs in another thread or task. Here it gets a context of its own.
"""

import logging
import sys
import types
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager
from contextvars import Context, copy_context
from functools import wraps
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from typing import Any


def within(block: Callable[[], AbstractContextManager[object]], function: Callable[..., Any]) -> Any:
    """`function`, of whichever kind, with all of each call inside a new `block()`.

    The block must only set context variables. A generator never leaves it, as its context ends with it.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        with block():
            return function(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with block():
            return await function(*args, **kwargs)

    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        own = copy_context()
        own.run(block().__enter__)
        return (yield from _steps_in(own, function(*args, **kwargs)))

    async def generate_async(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        own = copy_context()
        own.run(block().__enter__)
        items = function(*args, **kwargs)
        step = _first_step(items)
        while True:
            try:
                item = await _steps_in(own, step)
            except StopAsyncIteration:
                return
            try:
                step = items.asend((yield item))
            except BaseException as thrown:
                step = items.athrow(thrown)

    if isasyncgenfunction(function):
        return wraps(function)(generate_async)
    if isgeneratorfunction(function):
        return wraps(function)(generate)
    return wraps(function)(call_async if iscoroutinefunction(function) else call)


@types.coroutine
def _steps_in(own: Context, steps: Any) -> Generator[Any, Any, Any]:
    """Drive a generator or an awaitable as `yield from` would, but run each of its steps in `own`."""
    resume = steps.send
    given = None
    while True:
        try:
            item = own.run(resume, given)
        except StopIteration as finished:
            return finished.value
        try:
            resume = steps.send
            given = yield item
        except BaseException as thrown:
            resume = steps.throw
            given = thrown


def _first_step(items: AsyncGenerator[Any, Any]) -> Any:
    """Hide `items` from the event loop, which would otherwise close it a second time, in another context."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    try:
        return items.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def excuse_early_exits() -> None:
    """Stop OpenTelemetry from logging "Failed to detach context" when somebody leaves a stream early.

    asyncio closes an abandoned generator in a new task, where there is nothing to detach.
    """
    logging.getLogger("opentelemetry.context").addFilter(_is_not_about_an_early_exit)


def _is_not_about_an_early_exit(record: logging.LogRecord) -> bool:
    if record.exc_info:
        error = record.exc_info[1]
    else:
        error = None
    if isinstance(error, ValueError):
        cause = error.__context__
    else:
        cause = None
    return cause is None or isinstance(cause, Exception)  # GeneratorExit and CancelledError are neither.
