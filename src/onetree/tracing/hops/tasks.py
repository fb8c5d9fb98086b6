"""Which trace each task belongs to, so that polls, cancels and pushes find the message that began it."""

from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass

from opentelemetry import baggage, trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags

_MAX_TASKS = 10_000
_MAX_ID_LENGTH = 256


@dataclass(slots=True)
class TracedTask:
    span: SpanContext
    """The hop span of the task's latest message."""
    session: dict[str, str]
    agent: str
    """The origin of the agent that has the task. It is empty for a task that this process serves."""
    state: str | None = None
    """A poll that sees this state has no news."""
    polls: int = 0
    """Since the last poll that left a span."""

    def has_in_its_trace(self, inside: Context) -> bool:
        current = trace.get_current_span(inside).get_span_context()
        return current.trace_id == self.span.trace_id and current.trace_flags.sampled

    def context(self) -> Context:
        """The context in which a span joins the task's trace and session."""
        inside = trace.set_span_in_context(NonRecordingSpan(self.span), Context())
        for key, value in self.session.items():
            inside = baggage.set_baggage(key, value, inside)
        return inside

    def unsampled_span(self) -> trace.Span:
        """In a `traceparent`, this names the task's trace, and asks the other side to add nothing to it."""
        own = self.span
        flags = TraceFlags(TraceFlags.DEFAULT)
        return NonRecordingSpan(SpanContext(own.trace_id, own.span_id, False, flags, own.trace_state))


class TracedTasks:
    """The tasks that were last used. It needs no lock, as each step on an `OrderedDict` is atomic."""

    def __init__(self) -> None:
        self._tasks = OrderedDict[str, TracedTask]()

    def __len__(self) -> int:
        return len(self._tasks)

    def get(self, task_id: str) -> TracedTask | None:
        with suppress(KeyError):
            self._tasks.move_to_end(task_id)
        return self._tasks.get(task_id)

    def put(self, task_id: str, task: TracedTask) -> None:
        if len(task_id) > _MAX_ID_LENGTH:
            return
        self._tasks.pop(task_id, None)
        self._tasks[task_id] = task
        if len(self._tasks) > _MAX_TASKS:
            self._tasks.popitem(last=False)


SENT = TracedTasks()
"""The tasks that this process has given to agents."""
SERVED = TracedTasks()
"""The tasks that callers have given to this process."""
