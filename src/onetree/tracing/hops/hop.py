"""One side of an A2A call: which trace its span belongs to, and what is written on it.

A call that follows a task, such as a poll, belongs to the trace of the message that began the task. But only
its response shows whether it was refused, or had any news. So such a hop is deferred: it has no open span,
and one is written when the call has ended.
"""

import time
from collections.abc import Sequence
from typing import Any

from opentelemetry import baggage, trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from onetree.tracing import callers, keys, sessions
from onetree.tracing.a2a_wire import methods, states
from onetree.tracing.a2a_wire.methods import Call
from onetree.tracing.guard import suppress_errors
from onetree.tracing.hops.exchange import Exchange, Failure
from onetree.tracing.hops.tasks import TracedTask, TracedTasks

watching = suppress_errors("trace an A2A call")


class Hop(Exchange):
    """What the client's and the server's side have in common. Call its methods inside `watching`."""

    kind: SpanKind
    tasks: TracedTasks

    def __init__(self, tracer: trace.Tracer, caller: Context, agent: str = "") -> None:
        """`caller` is the context in which the call was made, and `agent` the origin that it went to."""
        super().__init__()
        self.span: Span = trace.INVALID_SPAN
        self.task: TracedTask | None = None
        self.is_deferred = False
        self.is_finished = False
        self._tracer = tracer
        self._caller = caller
        self._agent = agent
        self._start_time = time.time_ns()

    @property
    def is_watched(self) -> bool:
        """Whether the response is still of use."""
        return not self.is_finished and (self.is_deferred or self.span.is_recording())

    @property
    def follows_from_outside(self) -> bool:
        """Whether the call follows a known task, and was not made in that task's trace."""
        if not self.task or self.method in methods.SENDING:
            return False
        return not self.task.has_in_its_trace(self._caller)

    @property
    def may_join(self) -> bool:
        """Whether the call may be put in its task's trace. A task's id alone must not be enough for that."""
        return not self.is_refused

    def on_request(self, call: Call) -> None:
        super().on_request(call)
        task = self.tasks.get(self.task_id or "")
        if task and task.agent == self._agent:
            self.task = task

    def on_task(self, task_id: str) -> None:
        """Each message gives its task a new trace. So does the first call about a task that is not known."""
        if self.is_deferred:
            return
        if self.task and self.method not in methods.SENDING:
            return
        own = self.span.get_span_context()
        if self.task and self.task.span.trace_flags.sampled and self.task.span.trace_id != own.trace_id:
            self.span.add_link(self.task.span)
        self.task = TracedTask(own, sessions.current(self._caller), self._agent)
        self.tasks.put(task_id, self.task)

    def start_span(self, links: Sequence[Link] = ()) -> Span:
        name = self.method or "PushNotification"  # Nothing else follows a task and has no method.
        return self._tracer.start_span(
            name, kind=self.kind, attributes=self._known(), links=links, start_time=self._start_time
        )

    def finish(self, *, left_early: bool = False, peer: str = "") -> None:
        """Write it all on the span. `left_early` means that the caller stopped listening."""
        self.catch_up()
        self.is_finished = True
        failure = self._outcome()
        has_news = self._tell_task(failure)
        if not self.is_deferred:
            self._write(self.span, failure, left_early, peer)
        elif has_news:
            span = self._start_deferred_span()
            self._write(span, failure, left_early, peer)
            span.end()

    def _outcome(self) -> Failure | None:
        if self.failure:
            return self.failure
        if self.status >= 400:
            return Failure(str(self.status), f"HTTP {self.status}")
        # To look up a task that failed earlier is no failure. To learn that a running task has failed is.
        is_look_up = self.method == methods.POLL and not (self.task and self.task.state in states.RUNNING)
        if self.reply.state in states.FAILURES and not is_look_up:
            return Failure(str(self.reply.state), self.reply.note or "The task failed.")
        return None

    def _tell_task(self, failure: Failure | None) -> bool:
        """Remember what the call has seen of its task, and say whether that is worth a span."""
        task = self.task
        state = self.reply.state
        if self.method != methods.POLL:
            if task and state in states.RUNNING:
                task.state = state
            elif task and state:
                task.state = None  # The first poll that sees the answer is news, though this call saw it too.
            return True
        if not task or not (self.may_join or task.has_in_its_trace(self._caller)):
            return failure is not None

        task.polls += 1
        if not failure and state in (task.state, None):
            return False
        self.attributes[keys.POLLS] = task.polls
        task.polls = 0
        task.state = state or task.state
        return True

    def _start_deferred_span(self) -> Span:
        inside = self._caller
        links = []
        if self.task and self.follows_from_outside and self.may_join:
            inside = self.task.context()
            if keys.CONTENT_OFF in sessions.current(self._caller):
                inside = baggage.set_baggage(keys.CONTENT_OFF, "true", inside)
            made_in = trace.get_current_span(self._caller).get_span_context()
            if callers.is_traced(made_in) and made_in.trace_flags.sampled:
                links.append(Link(made_in))
        with sessions.attached(inside):
            return self.start_span(links)

    def _write(self, span: Span, failure: Failure | None, left_early: bool, peer: str) -> None:
        reply = self.reply
        attributes = self.attributes
        if failure:
            attributes[keys.ERROR_TYPE] = failure.type
            span.set_status(StatusCode.ERROR, f"{peer}: {failure.message}" if peer else failure.message)
        elif reply.state == states.CANCELED or (left_early and not reply.over and not reply.has_stopped):
            attributes[keys.CANCELLED] = True
        if reply.state or reply.chunks:
            attributes[keys.OUTPUT] = reply.said or None
            attributes[keys.CHUNKS] = reply.chunks
        if self.task and keys.CONTENT_OFF in self.task.session:  # It holds for whoever polls.
            attributes[keys.CONTENT_OFF] = True
        attributes[keys.TASK] = self.task_id
        attributes[keys.STATE] = reply.state
        attributes[keys.CONVERSATION] = self.context_id
        span.set_attributes(self._known())
        for change in self.changes:
            span.add_event("a2a.task.state_change", {keys.STATE: change.state}, change.time_ns)

    def _known(self) -> dict[str, Any]:
        return {key: value for key, value in self.attributes.items() if value is not None}
