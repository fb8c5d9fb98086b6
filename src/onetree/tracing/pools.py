"""Runs each job of a thread pool or a process pool in the context of whoever submitted it.

A worker outlives its jobs. Left alone it has no context, or for ever that of the request which started it.
OpenTelemetry's `ThreadingInstrumentor` does not serve, because it gives that context to every new thread.

A worker process imports this module to unpickle a job, so it imports little.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any, Protocol

from opentelemetry import baggage, context, trace
from opentelemetry.context import Context
from wrapt import register_post_import_hook, wrap_function_wrapper

from onetree.tracing import sessions
from onetree.tracing.boundary import Boundary

_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")
_submitting = Boundary("give its context to a pool's job")
_returning = Boundary("bring a worker's spans back")

Job = Callable[..., Any]


class Courier(Protocol):
    """Takes a worker's unsent spans to the process that gets the job's result.

    `with Pool()` kills its workers as soon as it has the results, so a worker cannot count on sending them.
    """

    @property
    def destination_ids(self) -> Sequence[str]: ...

    def rest(self) -> None:
        """Send nothing for a while."""

    def hand_over(self) -> Sequence[Any]:
        """Give up the spans that would die with this process."""

    def take_over(self, spans: Sequence[Any]) -> None:
        """Keep and send what a worker has handed over."""

    def send_own(self) -> None:
        """Try now to send the spans that would die with this process."""


courier: Courier | None = None
exporting: Sequence[Any] = ()
"""The span processors of `setup(exporter=...)` and of the console, whose spans cannot travel."""
_has_traced_parent = False


def is_worker_of_untraced_pool() -> bool:
    """Then nobody tells this process when a job ends, and it may be killed as soon as one does."""
    return not _has_traced_parent and _is_killed_with_its_pool()


def _is_killed_with_its_pool() -> bool:
    processes = sys.modules.get("multiprocessing.process")
    return bool(processes and "PoolWorker" in processes.current_process().name)


def keep_jobs_in_their_trees() -> None:
    @Boundary("wrap the pools of threads and processes")
    def wrap(names: Sequence[str], module: ModuleType) -> None:
        for name in names:
            wrap_function_wrapper(module, name, _submit)

    for module, names in {
        "concurrent.futures.thread": ["ThreadPoolExecutor.submit"],
        "concurrent.futures.process": ["ProcessPoolExecutor.submit"],
        "multiprocessing.pool": [f"Pool.{method}" for method in _POOL_METHODS],
    }.items():
        register_post_import_hook(partial(wrap, names), module)


def _submit(submit: Callable[..., Any], pool: object, args: Any, kwargs: Any) -> Any:
    with _submitting:
        kinds = {kind.__name__ for kind in type(pool).__mro__}
        in_context = _for_thread if kinds & {"ThreadPoolExecutor", "ThreadPool"} else _for_process
        if "InterpreterPoolExecutor" in kinds:  # Another interpreter cannot import the compiled dependencies.
            pass
        elif args:
            args = in_context(args[0]), *args[1:]
        elif "func" in kwargs:
            kwargs = kwargs | {"func": in_context(kwargs["func"])}
    return submit(*args, **kwargs)


def _for_thread(job: Job) -> Job:
    return partial(_run_in, context.get_current(), job)


def _run_in(inside: Context, job: Job, /, *args: Any, **kwargs: Any) -> Any:
    token = context.attach(inside)
    try:
        return job(*args, **kwargs)
    finally:
        context.detach(token)


def _for_process(job: Job) -> Job:
    from onetree.tracing.processor import replacement_for  # Only the submitting process needs the SDK.

    span = trace.get_current_span()
    parent = replacement_for(span) or span.get_span_context()
    remote = trace.SpanContext(parent.trace_id, parent.span_id, True, parent.trace_flags, parent.trace_state)
    own = {key: str(value) for key, value in baggage.get_all().items() if key not in sessions.BAGGAGE_KEYS}
    inside = _Unpickled(_context_of, remote, own | sessions.current())
    return partial(_run_in_worker, inside, courier.destination_ids if courier else (), job)


def _context_of(parent: trace.SpanContext, entries: dict[str, str]) -> Context:
    inside = (
        trace.set_span_in_context(trace.NonRecordingSpan(parent), Context()) if parent.is_valid else Context()
    )
    for key, value in entries.items():
        inside = baggage.set_baggage(key, value, inside)
    return inside


def _run_in_worker(inside: Any, destinations: Sequence[str], job: Job, /, *args: Any, **kwargs: Any) -> Any:
    global _has_traced_parent
    if isinstance(inside, _Unpickled):  # A subclass of the pool has chosen to run the job in this process.
        return job(*args, **kwargs)
    _has_traced_parent = True
    _rest_if_same(destinations)
    try:
        result = _run_in(inside, job, *args, **kwargs)
    except Exception:
        with _returning:  # Nothing can travel with an exception, so the worker sends its spans itself.
            if courier:
                courier.send_own()
        raise
    finally:
        with _returning:
            for processor in exporting if _is_killed_with_its_pool() else ():
                processor.force_flush()
    with _returning:
        if courier and not _rest_if_same(destinations):
            courier.send_own()
        elif courier and (spans := courier.hand_over()):
            return _Unpickled(_receive, result, spans)
    return result


def _rest_if_same(destinations: Sequence[str]) -> bool:
    """Leave the sending to the parent, if it has the same destinations as this worker."""
    if not courier or courier.destination_ids != destinations:
        return False
    courier.rest()
    return True


def _receive(result: object, spans: Sequence[Any]) -> object:
    with _returning:
        if courier:
            courier.take_over(spans)
    return result


class _Unpickled:
    """Becomes `function(*args)` in the process that unpickles it."""

    def __init__(self, function: Callable[..., Any], *args: object) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[object, ...]]:
        return self._call
