"""a2a-sdk's task store, made to know its callers and to write only when a task changes state."""

import time
from datetime import UTC, datetime
from itertools import groupby

from a2a.server.context import ServerCallContext
from a2a.server.tasks import DatabaseTaskStore
from a2a.types import Part, Task, TaskState, TaskStatus, TextPart
from a2a.utils import get_text_parts, new_agent_text_message
from sqlalchemy import ColumnElement, Select, select, update

from onetree.agents.storage.database import ERRORS, Database, TaskRow, reaching

RUNNING = (TaskState.submitted, TaskState.working)
HEARTBEAT = 2.0
LEASE = 5 * HEARTBEAT
"""A running task whose row is older than this has lost its process."""
_CUT_OFF = "The agent stopped while it was working on this task."


def owner_of(context: ServerCallContext | None) -> str:
    return context.user.user_name if context and context.user.is_authenticated else ""


def snapshot(task: Task) -> Task:
    """A copy that later chunks do not change, with each run of text chunks joined into one part."""
    artifacts = [each.model_copy(update={"parts": _joined(each.parts)}) for each in task.artifacts or ()]
    return task.model_copy(update={"artifacts": artifacts or None, "history": list(task.history or ())})


def _joined(parts: list[Part]) -> list[Part]:
    joined: list[Part] = []
    for is_text, run in groupby(parts, lambda part: part.root.kind == "text" and not part.root.metadata):
        alike = list(run)
        joined += [Part(root=TextPart(text="".join(get_text_parts(alike))))] if is_text else alike
    return joined


def status(task: Task, state: TaskState, note: str) -> TaskStatus:
    message = new_agent_text_message(note, task.context_id, task.id)
    return TaskStatus(state=state, message=message, timestamp=datetime.now(UTC).isoformat())


class TaskStore(DatabaseTaskStore):
    """The stock store rewrites the whole task at every chunk, which is quadratic in the answer's length."""

    def __init__(self, database: Database, agent: str) -> None:
        super().__init__(database.engine, create_table=False)
        self.task_model = TaskRow  # type: ignore[assignment]
        self._database, self._agent = database, agent
        self._running: dict[str, TaskState] = {}
        self._failed_at = float("-inf")

    async def save(self, task: Task, context: ServerCallContext | None = None) -> None:
        state = task.status.state
        if self._running.get(task.id) is state:
            return
        self._running[task.id] = state
        task = snapshot(task)
        await self._database.upsert(
            TaskRow,
            **{name: getattr(task, name) for name in Task.model_fields},
            agent=self._agent,
            owner=owner_of(context),
            running=state in RUNNING,
            cancel_asked=False,
        )
        if state not in RUNNING:
            self.forget(task.id)

    async def get(self, task_id: str, context: ServerCallContext | None = None) -> Task | None:
        """The caller's task. Another caller's task does not exist."""
        query = select(TaskRow).filter_by(id=task_id, agent=self._agent, owner=owner_of(context))
        with reaching():
            found = await self._read(query)
        return found[0] if found else None

    def forget(self, task_id: str) -> None:
        self._running.pop(task_id, None)

    async def claim(self, task_id: str) -> bool:
        """Take a task that waits for a reply. Of several who try, one succeeds."""
        with reaching():
            waiting = (TaskRow.id == task_id) & TaskRow.running.is_(False)
            return bool(await self._update(waiting, running=True, updated_at=time.time()))

    async def ask_to_cancel(self, task_id: str) -> None:
        """The replica that runs the task sees this at its next heartbeat."""
        with reaching():
            await self._update(TaskRow.id == task_id, cancel_asked=True)

    async def heartbeat(self) -> list[str]:
        """Tell other processes that this one's tasks are alive. Returns those that they want canceled."""
        try:
            ours = list(self._running)
            alive = await self._update(TaskRow.id.in_(ours), updated_at=time.time()) if ours else {}
        except ERRORS:
            self._failed_at = time.monotonic()
            return []
        return [task_id for task_id, cancel_asked in alive.items() if cancel_asked]

    async def fail_abandoned(self) -> list[Task]:
        """Fail the tasks that have lost their process. Of several replicas, one gets each task."""
        # During a database outage, healthy replicas missed their heartbeats too.
        if time.monotonic() < self._failed_at + LEASE:
            return []
        abandoned = TaskRow.running.is_(True) & (TaskRow.updated_at < time.time() - LEASE)
        failed = []
        try:
            for task in await self._read(select(TaskRow).where(abandoned).filter_by(agent=self._agent)):
                if task.id in self._running:
                    continue
                # A task in any other state was only claimed, and no work on it was lost.
                if cut_off := task.status.state in RUNNING:
                    task.status = status(task, TaskState.failed, _CUT_OFF)
                this = abandoned & (TaskRow.id == task.id)
                if await self._update(this, status=task.status, running=False) and cut_off:
                    failed.append(task)
        except ERRORS:
            self._failed_at = time.monotonic()
        return failed

    async def _read(self, query: Select[TaskRow]) -> list[Task]:
        async with self.async_session_maker(bind=self._database.engine) as session:
            return [self._from_orm(row) for row in await session.scalars(query)]  # type: ignore[arg-type]

    async def _update(self, which: ColumnElement[bool], **values: object) -> dict[str, bool]:
        """For each task that was changed, whether its cancel is asked for."""
        change = update(TaskRow).where(which).values(values).returning(TaskRow.id, TaskRow.cancel_asked)
        async with self._database.engine.begin() as connection:
            return {row.id: row.cancel_asked for row in await connection.execute(change)}
