"""A task's life cycle around any agent's work: working, then done, input-required, failed or canceled."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any

from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.tasks import TaskUpdater
from a2a.types import Message, Part, Task, TaskState, TaskStatus, TextPart, UnsupportedOperationError
from a2a.utils.errors import ServerError

from onetree.agents.failures import explain
from onetree.agents.serving.answer import Answer
from onetree.agents.storage.conversations import Conversation
from onetree.agents.storage.database import Database
from onetree.agents.storage.tasks import CANCELED, TaskStore, owner_of
from onetree.agents.surrogates import mended_parts
from onetree.agents.turn import showing_waits

log = logging.getLogger(__name__)

_MAX_WAITING = 10


@dataclass
class Job:
    message: Message
    task_id: str
    context_id: str
    conversation: Conversation
    answer: Answer


Work = Callable[[Job], Awaitable[list[Part] | None]]
"""Writes to `job.answer`. It returns nothing when it is done, or the parts of a request for input."""


@dataclass
class _Inbox:
    """A task's messages, each with the trace of the request that brought it."""

    conversation: Conversation
    waiting: deque[tuple[Message, Context]] = field(default_factory=deque)
    running: asyncio.Future[Any] | None = None
    """The work, or the wait for a slot."""
    stopped: str = ""
    """Why, if it was."""


class Executor(AgentExecutor):
    def __init__(
        self, work: Work, database: Database, tasks: TaskStore, agent: str, max_working: int
    ) -> None:
        self._work = work
        self._database = database
        self._tasks = tasks
        self._agent = agent
        self._slots = asyncio.Semaphore(max_working)
        self._inboxes: dict[str, _Inbox] = {}

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message and context.task_id and context.context_id
        submitted = TaskStatus(state=TaskState.submitted)
        task = Task(
            id=context.task_id, context_id=context.context_id, status=submitted, history=[context.message]
        )
        if context.current_task:
            task.history = list(context.current_task.history or ())
            task.artifacts = context.current_task.artifacts
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        owner = owner_of(context.call_context)
        conversation = Conversation(self._database, agent=self._agent, owner=owner, id=task.context_id)
        inbox = self._inboxes[task.id] = _Inbox(conversation)
        self.add(task.id, context.message)
        try:
            await event_queue.enqueue_event(task)
            async with self._slot(inbox):
                if not inbox.stopped:
                    await updater.start_work()
                state, parts = await self._work_through(inbox, updater)
        finally:
            del self._inboxes[task.id]
        message = None
        if parts:
            message = updater.new_agent_message(mended_parts(parts))
        await updater.update_status(state, message, final=True)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        self.stop(context.task_id or "", CANCELED)

    def add(self, task_id: str, message: Message) -> bool:
        """Give a working task one more message, which it takes up next. False if it is too late for that."""
        inbox = self._inboxes.get(task_id)
        if inbox is None or inbox.stopped:
            return False
        if len(inbox.waiting) >= _MAX_WAITING:
            reason = f"The task has {_MAX_WAITING} messages waiting already."
            raise ServerError(UnsupportedOperationError(message=reason))
        inbox.waiting.append((message, copy_context()))
        self._tasks.take_turn(task_id, inbox.conversation)
        return True

    def stop(self, task_id: str, reason: str) -> None:
        """Cancel the work. Its own `execute` reports that, so every stream of the task sees it."""
        inbox = self._inboxes.get(task_id)
        if inbox and not inbox.stopped:
            inbox.stopped = reason
            if inbox.running:
                inbox.running.cancel()

    @asynccontextmanager
    async def _slot(self, inbox: _Inbox) -> AsyncIterator[None]:
        """Wait until fewer than `max_working` tasks work, or until this one is stopped."""
        taking = inbox.running = asyncio.ensure_future(self._slots.acquire())
        try:
            await asyncio.wait([taking])
            yield
        finally:
            if not taking.cancel() and not taking.cancelled():
                self._slots.release()

    async def _run(self, job: Job) -> list[Part] | None:
        with showing_waits(job.answer, self._agent):
            return await self._work(job)

    async def _work_through(self, inbox: _Inbox, updater: TaskUpdater) -> tuple[TaskState, list[Part]]:
        """The state in which the task ends, and what it says then."""
        while not inbox.stopped:
            message, request = inbox.waiting.popleft()
            answer = Answer(updater, self._agent)
            job = Job(message, updater.task_id, updater.context_id, inbox.conversation, answer)
            running = inbox.running = request.run(asyncio.ensure_future, self._run(job))
            try:
                await asyncio.wait([running])
            finally:
                running.cancel()
            await answer.close()
            if running.cancelled():
                break
            error = running.exception()
            if error:
                reason = explain(error)
                log.warning("Task %s failed. %s", job.task_id, reason, exc_info=error)
                return TaskState.failed, [Part(root=TextPart(text=reason))]
            if not inbox.waiting:
                question = running.result() or []
                return TaskState.input_required if question else TaskState.completed, question
        return TaskState.canceled, [Part(root=TextPart(text=inbox.stopped or CANCELED))]
