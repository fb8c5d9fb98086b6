"""Makes it safe to fork a process whose other threads are ending spans.

SQLite and RE2 work without Python's global lock, and hold locks of their own. A fork in such a moment copies
a lock that nobody will ever release. So all such work is done `with unforked:`, and a fork waits for it.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn
from weakref import WeakSet

from onetree.tracing.guard import suppress_errors
from onetree.tracing.host.patch import STANDARD_LIBRARY, Patch

_FORK_TIMEOUT = 5.0
_EXIT_TIMEOUT = 12.0

HARD_EXIT = Patch("sending the spans of a fork that ends by os._exit", STANDARD_LIBRARY, "os")
GREENLETS = Patch("keeping a fork from sending its parent's spans", "gevent", "gevent")


class _ForkLock:
    """A readers-writer lock. Any number of threads may hold it, also repeatedly. A fork excludes them."""

    def __init__(self) -> None:
        self._depths: dict[int, int] = {}
        self._closed = threading.RLock()
        self._forker: int | None = None

    def __enter__(self) -> None:
        me = threading.get_ident()
        self._depths[me] = depth = self._depths.get(me, 0) + 1
        if depth == 1 and self._forker not in (None, me):
            del self._depths[me]
            with self._closed:
                self._depths[me] = 1

    def __exit__(self, *_: object) -> None:
        me = threading.get_ident()
        depth = self._depths.get(me, 0)
        if depth > 1:
            self._depths[me] = depth - 1
        else:
            self._depths.pop(me, None)

    def close(self) -> bool:
        """Keep other threads out, and say whether all have left."""
        self._closed.acquire()
        self._forker = me = threading.get_ident()
        give_up = time.monotonic() + _FORK_TIMEOUT
        while self._depths.copy().keys() - {me} and time.monotonic() < give_up:
            time.sleep(0.001)
        return not self._depths

    def open(self) -> None:
        self._forker = None
        self._closed.release()


class ForkAware:
    """Its instances are told of each fork, for as long as they live."""

    def __init__(self) -> None:
        with unforked:
            _aware.add(self)

    def before_fork(self) -> None:
        """Runs while no thread is `unforked`."""

    def in_fork(self) -> None:
        """Runs in the new process, which has none of the other threads."""


unforked = _ForkLock()
_aware = WeakSet[ForkAware]()
_untouched: list[object] = []
_greenlets = WeakSet[Any]()
_is_fork = False
_forking = suppress_errors("prepare for a fork")


def keep_untouched(inherited: object) -> None:
    """Keep a fork from ever freeing something that only its parent may close."""
    _untouched.append(inherited)


class _Forked(BaseException):
    """Interrupts a greenlet that a fork has inherited."""


@contextmanager
def not_in_forks() -> Iterator[None]:
    """Decorates a thread's work. A fork has no copy of a real thread, but gevent's greenlets run on in it."""
    monkey: Any = sys.modules.get("gevent.monkey")
    if monkey and monkey.is_module_patched("threading"):
        _greenlets.add(sys.modules["gevent"].getcurrent())
    try:
        yield
    except _Forked:
        threading.Event().wait()  # The fork has forgotten this thread, so its end would raise an error.


def _stop_greenlets() -> None:
    for greenlet in list(_greenlets):
        keep_untouched(greenlet)
        with GREENLETS:
            sys.modules["gevent"].kill(greenlet, _Forked)
    _greenlets.clear()


def run_at_hard_exit(finish: Callable[[], object], is_needed: Callable[[], bool]) -> None:
    """Forks and the workers of `multiprocessing` end by `os._exit`, which skips `atexit`."""
    stock = os._exit

    def _exit(status: int) -> NoReturn:
        processes: Any = sys.modules.get("multiprocessing")
        try:
            if is_needed() and (_is_fork or (processes and processes.parent_process())):
                # In a thread, because a signal handler may have interrupted the holder of a lock.
                finishing = threading.Thread(target=finish, name="onetree-exit", daemon=True)
                finishing.start()
                finishing.join(_EXIT_TIMEOUT)
        finally:
            stock(status)

    # With the name of the original, it can still be pickled.
    _exit.__module__ = "os"
    _exit.__qualname__ = "_exit"
    with HARD_EXIT:
        os._exit = _exit


@_forking
def _before() -> None:
    if unforked.close():
        for each in list(_aware):
            each.before_fork()


def _in_child() -> None:
    global _is_fork
    _is_fork = True
    unforked.__init__()  # type: ignore[misc]
    _stop_greenlets()
    for each in list(_aware):
        with _forking:
            each.in_fork()


register_at_fork = getattr(os, "register_at_fork", None)
if register_at_fork:  # Windows cannot fork.
    register_at_fork(before=_before, after_in_parent=unforked.open, after_in_child=_in_child)
