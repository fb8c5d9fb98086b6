"""Runs each job of a thread pool or a process pool in the context of whoever submitted it.

A worker outlives its jobs. Left alone it has no context, or for ever that of the request which started it.
OpenTelemetry's `ThreadingInstrumentor` does not serve, because it gives that context to every new thread.

A worker process imports this module to unpickle a job, so it imports little.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from opentelemetry import baggage, context, trace
from opentelemetry.context import Context

from onetree.tracing.guard import suppress_errors
from onetree.tracing.host.patch import STANDARD_LIBRARY, Patch

_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")
THREAD_POOLS = Patch(
    "the context of jobs in a ThreadPoolExecutor", STANDARD_LIBRARY, "concurrent.futures.thread"
)
PROCESS_POOLS = Patch(
    "the context of jobs in a ProcessPoolExecutor", STANDARD_LIBRARY, "concurrent.futures.process"
)
OLD_POOLS = Patch("the context of jobs in a multiprocessing.Pool", STANDARD_LIBRARY, "multiprocessing.pool")

_submitting = suppress_errors("give its context to a pool's job")
_returning = suppress_errors("bring a worker's spans back")

Job = Callable[..., Any]
PortableContext = Callable[[], tuple[trace.SpanContext, dict[str, str]]]
"""Gives the span and the baggage that a job in another process continues."""


class SpanHandOff(Protocol):
    """Takes a worker's unsent spans to the process that gets the job's result.

    `with Pool()` kills its workers as soon as it has the results, so a worker cannot count on sending them.
    """

    @property
    def destination_ids(self) -> Sequence[str]: ...

    def pause_sending(self) -> None:
        """Send nothing for a while."""

    def hand_over(self) -> Sequence[Any]:
        """Give up the spans that would die with this process."""

    def take_over(self, spans: Sequence[Any]) -> None:
        """Keep and send what a worker has handed over."""

    def send_own(self) -> None:
        """Try now to send the spans that would die with this process."""


# A job's wrapper is unpickled in the worker, and finds that process's own export here.
_hand_off: SpanHandOff | None = None
_other_exporters: Sequence[Any] = ()
_has_traced_parent = False


def register_export(hand_off: SpanHandOff | None, other_exporters: Sequence[Any]) -> None:
    """Name this process's export. `other_exporters` are span processors whose spans cannot be handed off."""
    global _hand_off, _other_exporters
    _hand_off = hand_off
    _other_exporters = other_exporters


def is_worker_of_traced_pool() -> bool:
    """Then this process's spans may go to its parent."""
    return _has_traced_parent


def is_worker_of_untraced_pool() -> bool:
    """Then nobody tells this process when a job ends, and it may be killed as soon as one does."""
    return not _has_traced_parent and _is_killed_with_its_pool()


def _is_killed_with_its_pool() -> bool:
    processes = sys.modules.get("multiprocessing.process")
    return bool(processes and "PoolWorker" in processes.current_process().name)


def keep_jobs_in_their_trees(portable_context: PortableContext) -> None:
    submit = partial(_submit, portable_context)
    THREAD_POOLS.wrap("ThreadPoolExecutor.submit", submit)
    PROCESS_POOLS.wrap("ProcessPoolExecutor.submit", submit)
    for method in _POOL_METHODS:
        OLD_POOLS.wrap(f"Pool.{method}", submit)


def _submit(
    portable_context: PortableContext, stock: Callable[..., Any], pool: object, args: Any, kwargs: Any
) -> Any:
    with _submitting:
        if args:
            args = (_with_context(args[0], pool, portable_context), *args[1:])
        elif "func" in kwargs:
            kwargs = kwargs | {"func": _with_context(kwargs["func"], pool, portable_context)}
    return stock(*args, **kwargs)


def _with_context(job: Job, pool: object, portable_context: PortableContext) -> Job:
    kinds = {kind.__name__ for kind in type(pool).__mro__}
    if "InterpreterPoolExecutor" in kinds:  # Another interpreter cannot import the compiled dependencies.
        return job
    if kinds & {"ThreadPoolExecutor", "ThreadPool"}:
        return partial(_run_in, context.get_current(), job)
    inside = _Unpickled(_context_of, *portable_context())
    if _hand_off:
        destinations = _hand_off.destination_ids
    else:
        destinations = ()
    return partial(_run_in_worker, inside, destinations, job)


def _run_in(inside: Context, job: Job, /, *args: Any, **kwargs: Any) -> Any:
    token = context.attach(inside)
    try:
        return job(*args, **kwargs)
    finally:
        context.detach(token)


def _context_of(parent: trace.SpanContext, entries: dict[str, str]) -> Context:
    inside = Context()
    if parent.is_valid:
        inside = trace.set_span_in_context(trace.NonRecordingSpan(parent), inside)
    for key, value in entries.items():
        inside = baggage.set_baggage(key, value, inside)
    return inside


def _run_in_worker(inside: Any, destinations: Sequence[str], job: Job, /, *args: Any, **kwargs: Any) -> Any:
    global _has_traced_parent
    if isinstance(inside, _Unpickled):  # A subclass of the pool has chosen to run the job in this process.
        return job(*args, **kwargs)
    _has_traced_parent = True
    _leave_sending_to_parent(destinations)
    try:
        result = _run_in(inside, job, *args, **kwargs)
    except Exception:
        with _returning:  # Nothing can travel with an exception, so the worker sends its spans itself.
            if _hand_off:
                _hand_off.send_own()
        raise
    finally:
        with _returning:
            if _is_killed_with_its_pool():
                for processor in _other_exporters:
                    processor.force_flush()
    with _returning:
        if _hand_off and not _leave_sending_to_parent(destinations):
            _hand_off.send_own()
        elif _hand_off:
            spans = _hand_off.hand_over()
            if spans:
                return _Unpickled(_receive, result, spans)
    return result


def _leave_sending_to_parent(destinations: Sequence[str]) -> bool:
    """Leave the sending to the parent, if it has the same destinations as this worker."""
    if not _hand_off or _hand_off.destination_ids != destinations:
        return False
    _hand_off.pause_sending()
    return True


def _receive(result: object, spans: Sequence[Any]) -> object:
    with _returning:
        if _hand_off:
            _hand_off.take_over(spans)
    return result


class _Unpickled:
    """Becomes `function(*args)` in the process that unpickles it."""

    def __init__(self, function: Callable[..., Any], *args: object) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[object, ...]]:
        return self._call
