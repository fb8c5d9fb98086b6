"""Sends the spans that have ended when SIGTERM stops a program that has no handler for it."""

import os
import signal
import sys
import threading
from collections.abc import Callable

from onetree.tracing.guard import suppress_errors

_TIMEOUT = 2.0


def flush_at_sigterm(flush: Callable[[float], object]) -> None:
    """`flush` takes a timeout in seconds. Afterwards the process dies of the signal, as it would have."""

    def handle(*_: object) -> None:
        gevent = sys.modules.get("gevent")
        if gevent and isinstance(gevent.getcurrent(), gevent.hub.Hub):
            gevent.spawn(flush_and_die)  # The signal has interrupted the event loop, which cannot wait.
        else:
            flush_and_die()

    def flush_and_die() -> None:
        # In a thread, because the signal may have interrupted the holder of a lock.
        flushing = threading.Thread(target=flush, args=[_TIMEOUT], name="onetree-flush", daemon=True)
        with suppress_errors("send the last spans"):
            flushing.start()
            flushing.join(_TIMEOUT)
        # A later handler of the program's may call this one. The program then decides whether to stop.
        if remove():
            signal.raise_signal(signal.SIGTERM)

    def remove() -> bool:
        is_installed = signal.getsignal(signal.SIGTERM) is handle
        if is_installed:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        return is_installed

    is_main_thread = threading.current_thread() is threading.main_thread()  # No other may set a handler.
    if is_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, handle)
        # A pool stops its workers by SIGTERM, and must not be kept waiting.
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=remove)
