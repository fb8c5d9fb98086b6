"""How a running turn tells of its progress, whichever framework runs it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, Protocol

LISTENER = "onetree_listener"
"""The key of the `Listener` in a turn's invocation state."""
WAITING_CHILD = "waiting "
"""With a tool call's id, the key in an agent's state of a child that waits for the user's reply."""


class Progress(NamedTuple):
    agent: str
    state: Literal["working", "done", "failed"]
    note: str = ""
    waits_for_model: bool = False


class Listener(Protocol):
    """Its methods must not wait. A cancellation then always lands inside Strands, which cleans up."""

    def text(self, chunk: str) -> None: ...
    def progress(self, update: Progress) -> None: ...


def report(invocation_state: Mapping[str, Any], update: Progress) -> None:
    """For tools: tell whoever follows the turn what is going on."""
    listener = invocation_state.get(LISTENER)
    if listener:
        listener.progress(update)


_follower = ContextVar[tuple[Listener, str] | None]("follower", default=None)


@contextmanager
def showing_waits(listener: Listener, agent: str) -> Iterator[None]:
    """While a model call that began in this block waits, `listener` gets that as the progress of `agent`."""
    token = _follower.set((listener, agent))
    try:
        yield
    finally:
        _follower.reset(token)


def show_wait(note: str, *, is_over: bool = False) -> None:
    follower = _follower.get()
    if follower:
        listener, agent = follower
        listener.progress(Progress(agent, "working", note, waits_for_model=not is_over))
