"""A task while it runs in this process, and the streams that listen to it."""

import asyncio
from collections.abc import AsyncGenerator

from a2a.server.events import Event
from a2a.types import (
    InternalError,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from a2a.utils.errors import ServerError

from onetree.agents.storage.database import Unavailable
from onetree.agents.storage.tasks import RUNNING, snapshot, status

_NOT_STORED = "The work is over, but the agent's database is not available. Get this task again later."


class Run:
    """A task from one message until it ends or asks back."""

    def __init__(self, owner: str) -> None:
        self.owner = owner
        self.task: Task | None = None
        """a2a-sdk keeps it up to date in place."""
        self.status: TaskStatus | None = None
        """The last one that was published. The task's own may not be stored yet, and so may not be true."""
        self.error: ServerError | None = None
        self.started = asyncio.Event()
        self.ended = asyncio.Event()
        self.answered = asyncio.Event()
        """The run has ended, or has waited so long for the database that requests should wait no longer."""
        self.listeners: set[asyncio.Queue[Event | None]] = set()

    def now(self) -> Task:
        if self.error or not self.task:
            raise self.error or ServerError(InternalError())
        return snapshot(self.task).model_copy(update={"status": self.status})

    async def stream(self) -> AsyncGenerator[Event]:
        """The task as it is now, and then all that happens to it."""
        queue: asyncio.Queue[Event | None] = asyncio.Queue()
        self.listeners.add(queue)
        try:
            if self.started.is_set():
                task = self.now()
                over = task.status.state not in RUNNING
                yield task
                if over:
                    yield last_event(task)
                    return
            while event := await queue.get():
                yield event
            if self.error:
                raise self.error
        finally:
            self.listeners.discard(queue)

    def publish(self, event: Event | None) -> None:
        """None ends the streams, and lets the requests that wait go."""
        if event is None:
            self.answered.set()
        elif isinstance(event, Task | TaskStatusUpdateEvent):
            self.status = event.status
        if isinstance(event, Task):
            self.task = event
            event = snapshot(event)
        elif isinstance(event, TaskArtifactUpdateEvent) and not event.append:
            # The event is copied, because a2a-sdk appends later chunks to this very artifact.
            event = event.model_copy(deep=True)
        self.started.set()
        for queue in self.listeners:
            queue.put_nowait(event)

    def answer_for_now(self) -> None:
        """Let the requests go, with the answer in a task that is still working."""
        task = self.now()
        task.status = status(task, TaskState.working, _NOT_STORED)
        self.publish(last_event(task))
        self.publish(None)

    async def until_ended(self) -> None:
        """Raises `Unavailable` if the database does not take the ending in time."""
        await self.answered.wait()
        if not self.ended.is_set():
            raise Unavailable


def last_event(task: Task) -> TaskStatusUpdateEvent:
    return TaskStatusUpdateEvent(task_id=task.id, context_id=task.context_id, status=task.status, final=True)
