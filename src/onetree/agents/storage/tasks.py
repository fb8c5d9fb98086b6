"""a2a-sdk's task store, made to know its callers and to keep one history of a task across replicas.

A running task has one holder: the process that created it, or that claimed it while it waited for a reply.
The holder's random token is in the row's column `holder`. Every change of state
is one statement with a condition, so it is safe to retry, and no condition holds for a final state.

| change                   | by         | only if                                                |
|--------------------------|------------|--------------------------------------------------------|
| running to any state     | the holder | the row still runs, and has the holder's token         |
| running to waiting       | the holder | also, no cancel is pending; otherwise it is canceled   |
| running to failed        | anyone     | the holder has not renewed the row for a whole lease   |
| waiting to running       | anyone     | the row still has the token that was read              |
| waiting to canceled      | anyone     | the same                                               |

A task completes or waits only after its conversation is stored. So a turn that was answered is remembered.
"""

import asyncio
import logging
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

from a2a.server.context import ServerCallContext
from a2a.server.tasks import DatabaseTaskStore
from a2a.types import Part, Task, TaskState, TaskStatus, TextPart
from a2a.utils import get_text_parts, new_agent_text_message
from sqlalchemy import ColumnElement, select, update

from onetree.agents.storage.conversations import Conflict, Conversation
from onetree.agents.storage.database import ERRORS, Database, Unavailable, cause, reaching
from onetree.agents.storage.labels import NOBODY, Labels, labels_of, with_current_labels
from onetree.agents.storage.tables import TaskRow
from onetree.agents.storage.task_rows import IS_RUNNING, NOW, holders_write, status_columns, task_in

log = logging.getLogger(__name__)

RUNNING = (TaskState.submitted, TaskState.working)
_ANSWERED = (TaskState.completed, TaskState.input_required)
CANCELED = "The task was canceled."
_CUT_OFF = "The agent stopped while it was working on this task."
_REFUSED = "The agent's database refused the result of this task."
_MAX_REFUSALS = 3
_HEARTBEATS_IN_A_LEASE = 5


def owner_of(context: ServerCallContext | None) -> str:
    if context and context.user.is_authenticated:
        return context.user.user_name
    return ""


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


def status(task: Task, state: TaskState, note: str = "") -> TaskStatus:
    if note:
        message = new_agent_text_message(note, task.context_id, task.id)
    else:
        message = None
    return TaskStatus(state=state, message=message, timestamp=datetime.now(UTC).isoformat())


class StoredEnding(NamedTuple):
    """How a task really stopped."""

    task: Task
    is_ours: bool
    """False if another replica stopped it first."""


class _StoredTask(NamedTuple):
    task: Task
    holder: str
    labels: Labels

    @property
    def running(self) -> bool:
        return self.task.status.state in RUNNING


@dataclass
class _Hold:
    """This process's right to change a running task."""

    token: str = field(default_factory=secrets.token_hex)
    owner: str = ""
    labels: Labels = field(default_factory=NOBODY.copy)
    conversation: Conversation | None = None
    unsaved: Task | None = None
    has_row: bool = False
    is_lost: bool = False
    refusals: int = 0
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    other_ending: StoredEnding | None = None

    def end_instead(self, state: TaskState, note: str) -> None:
        """Replace the unsaved ending."""
        assert self.unsaved
        self.unsaved.status = status(self.unsaved, state, note)
        self.other_ending = StoredEnding(self.unsaved, is_ours=True)


class TaskStore(DatabaseTaskStore):
    """The stock store rewrites the whole task at every chunk, which is quadratic in the answer's length."""

    def __init__(self, database: Database, agent: str) -> None:
        super().__init__(database.engine, create_table=False)
        self.task_model = TaskRow  # type: ignore[assignment]
        self._database = database
        self._agent = agent
        self.lease = _HEARTBEATS_IN_A_LEASE * database.settings.heartbeat_seconds
        """A running task whose row is so many seconds old has lost its process."""
        self._running: dict[str, TaskState] = {}
        """The state that each task was last saved with."""
        self._holds: dict[str, _Hold] = {}
        self._out_of_touch_at = float("-inf")
        self._last_round = float("inf")

    async def save(self, task: Task, context: ServerCallContext | None = None) -> None:
        """Write a change of state. If the database is down, `heartbeat` writes it later."""
        if self._running.get(task.id) is task.status.state:
            return
        self._running[task.id] = task.status.state
        hold = self._holds.setdefault(task.id, _Hold())
        async with hold.writing:
            hold.owner = owner_of(context)
            hold.labels = with_current_labels(hold.labels)
            hold.unsaved = snapshot(task)
            try:
                await self._write(hold)
            except ERRORS as error:
                log.warning("Task %s could not be stored as it is now (%s).", task.id, cause(error))
                # A task that was never stored does not wait for the database, and so cannot complete.
                if task.status.state not in RUNNING and not hold.has_row:
                    if task.status.state in _ANSWERED:
                        hold.end_instead(TaskState.failed, str(Unavailable()))
                    self._end(task.id, hold)

    def take_turn(self, task_id: str, conversation: Conversation) -> None:
        """Call it with each message that a task takes. The task then has the labels of that message too."""
        hold = self._holds.setdefault(task_id, _Hold())
        hold.conversation = conversation
        hold.labels = with_current_labels(hold.labels)

    async def get(self, task_id: str, context: ServerCallContext | None = None) -> Task | None:
        """The caller's task. Another caller's task does not exist."""
        with reaching():
            found = await self._read(TaskRow.id == task_id, TaskRow.owner == owner_of(context))
        if not found:
            return None
        return found[0].task

    async def other_ending(self, task_id: str) -> StoredEnding | None:
        """Wait until a task that has stopped is stored. None if it is stored as it was given to `save`."""
        hold = self._holds.get(task_id)
        if not hold:
            return None
        await hold.ended.wait()
        return hold.other_ending

    def is_lost(self, task_id: str) -> bool:
        """Whether another replica is known to have failed a task that still runs here."""
        return task_id in self._holds and self._holds[task_id].is_lost

    def forget(self, task_id: str) -> None:
        self._running.pop(task_id, None)
        hold = self._holds.pop(task_id, None)
        if hold and hold.conversation:
            hold.conversation.drop_unsaved()

    async def claim(self, task_id: str) -> bool:
        """Take a task that waits for a reply. Of several who try, one succeeds."""
        hold = _Hold(has_row=True)
        claimed = await self._end_wait(task_id, hold.token, TaskState.submitted)
        if not claimed:
            return False
        hold.labels = claimed.labels
        self._holds[task_id] = hold
        return True

    async def cancel_waiting(self, task_id: str) -> Task | None:
        """The canceled task, or None if it does not wait for a reply any more."""
        canceled = await self._end_wait(task_id, secrets.token_hex(), TaskState.canceled, CANCELED)
        if not canceled:
            return None
        return canceled.task

    async def ask_to_cancel(self, task_id: str) -> None:
        """The replica that runs the task sees this at its next heartbeat."""
        running = (TaskRow.id == task_id) & IS_RUNNING
        with reaching():
            await self._database.execute(update(TaskRow).where(running).values(cancel_asked=True))

    async def heartbeat(self) -> list[str]:
        """Tell other processes that this one's tasks are alive, and write what an outage held up.

        Returns the tasks whose work must stop: another replica wants them canceled, or has failed them.
        """
        ours = {task_id: hold for task_id, hold in self._holds.items() if hold.has_row}
        renewal = update(TaskRow).where(TaskRow.id.in_(ours), IS_RUNNING).values(updated_at=NOW)
        renewal = renewal.returning(TaskRow.id, TaskRow.cancel_asked)
        try:
            if ours:
                rows = await self._database.execute(renewal, urgent=True)
            else:
                rows = ()
        except ERRORS:
            self._out_of_touch_at = time.monotonic()
            return []
        cancel_asked = {row.id: row.cancel_asked for row in rows}
        for task_id in ours.keys() - cancel_asked.keys():
            ours[task_id].is_lost = True
        await self._catch_up()
        return [
            task_id
            for task_id, hold in ours.items()
            # Meanwhile, a task may have asked back and been resumed under a new hold.
            if self._holds.get(task_id) is hold and (hold.is_lost or cancel_asked.get(task_id))
        ]

    async def fail_abandoned(self) -> list[Task]:
        """Fail the tasks that have lost their process. Of several replicas, one gets each task."""
        # While the database was down or stalled, healthy replicas missed their heartbeats too.
        now = time.monotonic()
        if now > self._last_round + self.lease / 2:
            self._out_of_touch_at = now
        self._last_round = now
        abandoned = IS_RUNNING & (TaskRow.updated_at < time.time() - self.lease)
        failed = []
        try:
            for task, _, _ in await self._read(abandoned, urgent=True):
                if task.id in self._holds or now < self._out_of_touch_at + self.lease:
                    continue
                task.status = status(task, TaskState.failed, _CUT_OFF)
                if await self._change(task, secrets.token_hex(), abandoned):
                    failed.append(task)
        except ERRORS:
            self._out_of_touch_at = time.monotonic()
        return failed

    def report_unsaved(self) -> None:
        """At exit: name the tasks whose endings still wait for the database."""
        lost = [task_id for task_id, hold in self._holds.items() if hold.unsaved]
        if lost:
            log.error(
                "The database has not taken the results of these tasks, which will count as failed: %s",
                ", ".join(lost),
            )

    async def _write(self, hold: _Hold, urgent: bool = False) -> None:
        """Write what the hold has not saved yet. The caller has its lock."""
        task = hold.unsaved
        assert task
        if hold.conversation and task.status.state in _ANSWERED:
            try:
                await hold.conversation.write_unsaved(urgent=urgent)
            except Conflict as conflict:
                hold.end_instead(TaskState.failed, str(conflict))
        values = {
            **{name: getattr(task, name) for name in Task.model_fields},
            **status_columns(task.status, hold.token),
            **hold.labels,
            "agent": self._agent,
            "owner": hold.owner,
            "cancel_asked": False,
            "asks_back": task.status.state is TaskState.input_required,
        }
        write = holders_write(self._database.engine.name)
        is_written = bool(await self._database.execute(write, values, urgent=urgent))
        hold.has_row = True
        if task.status.state in RUNNING:
            hold.unsaved = None
            hold.is_lost = not is_written
            return
        if not is_written:
            for stored in await self._read(TaskRow.id == task.id, urgent=urgent):
                is_ours = hold.token == stored.holder
                if is_ours and stored.running:  # A pending cancel kept the task from waiting.
                    hold.end_instead(TaskState.canceled, CANCELED)
                    return await self._write(hold, urgent)
                # If it runs for another holder, an earlier try did write the question, and a reply has come.
                if not stored.running:
                    hold.other_ending = StoredEnding(stored.task, is_ours)
        self._end(task.id, hold)

    def _end(self, task_id: str, hold: _Hold) -> None:
        hold.unsaved = None
        hold.ended.set()
        if not hold.other_ending:
            self.forget(task_id)

    async def _catch_up(self) -> None:
        for hold in list(self._holds.values()):
            task = hold.unsaved
            if not task or hold.writing.locked():
                continue
            async with hold.writing:
                with suppress(*ERRORS):
                    await self._write(hold, urgent=True)
                    continue
                # The heartbeat has just passed on this connection, so the task itself may be the trouble.
                if hold.has_row and task.status.state not in RUNNING:
                    hold.refusals += 1
                if hold.refusals >= _MAX_REFUSALS:
                    task.artifacts = task.history = task.metadata = None
                    hold.end_instead(TaskState.failed, _REFUSED)
                # The others wait for the next round, and this one goes behind them.
                if task.id in self._holds:
                    self._holds[task.id] = self._holds.pop(task.id)
                return

    async def _end_wait(
        self, task_id: str, token: str, state: TaskState, note: str = ""
    ) -> _StoredTask | None:
        is_waiting = TaskRow.state == TaskState.input_required.value
        with reaching():
            for stored in await self._read(TaskRow.id == task_id, is_waiting):
                task = stored.task
                if task.status.message:
                    task.history = [*(task.history or ()), task.status.message]
                task.status = status(task, state, note)
                if await self._change(task, token, is_waiting & (TaskRow.holder == stored.holder)):
                    return stored
        return None

    async def _change(self, task: Task, token: str, condition: ColumnElement[bool]) -> bool:
        """Write the task's status and history if the condition holds."""
        # A retry finds its own token if only the answer to the first try was lost.
        is_retry = TaskRow.holder == token
        change = update(TaskRow).where(TaskRow.id == task.id, condition | is_retry)
        change = change.values(
            **status_columns(task.status, token),
            history=task.history,
            cancel_asked=is_retry & TaskRow.cancel_asked,
            updated_at=NOW,
        )
        return bool(await self._database.execute(change.returning(TaskRow.id)))

    async def _read(self, *conditions: ColumnElement[bool], urgent: bool = False) -> list[_StoredTask]:
        query = select(TaskRow.__table__)
        rows = await self._database.execute(
            query.where(TaskRow.agent == self._agent, *conditions), urgent=urgent
        )
        return [_StoredTask(task_in(row), row.holder, labels_of(row)) for row in rows]
