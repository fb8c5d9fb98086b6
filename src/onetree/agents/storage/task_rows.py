"""A task as a row of the database: how it is read, and how its holder writes it."""

import time
from datetime import UTC, datetime
from functools import cache
from typing import Any

from a2a.types import Task, TaskState, TaskStatus
from sqlalchemy import Boolean, Double, Executable, bindparam

from onetree.agents.storage.database import insert_into
from onetree.agents.storage.tables import TaskRow
from onetree.agents.surrogates import mended

IS_RUNNING = (TaskRow.state == TaskState.submitted.value) | (TaskRow.state == TaskState.working.value)
# The clock is read when a statement runs. In a burst, it can wait for a connection longer than the lease.
NOW = bindparam("now", callable_=time.time, type_=Double)


def task_in(row: Any) -> Task:
    task = Task(**{name: getattr(row, name) for name in Task.model_fields})
    # Earlier releases stored half an emoji as it came.
    return Task.model_validate(mended(task.model_dump()))


def status_columns(status: TaskStatus, token: str) -> dict[str, Any]:
    # Only a task that was just submitted has no time.
    if status.timestamp:
        moment = datetime.fromisoformat(status.timestamp)
    else:
        moment = datetime.now(UTC)
    return {"status": status, "state": status.state.value, "status_time": moment.timestamp(), "holder": token}


# Building a statement costs more than running it, so it is built once.
@cache
def holders_write(dialect: str) -> Executable:
    new = insert_into(dialect, TaskRow).values(updated_at=NOW)
    values: dict[str, Any] = dict(new.excluded)
    del values["cancel_asked"]
    is_held = IS_RUNNING & (TaskRow.holder == new.excluded.holder)
    would_lose_cancel = TaskRow.cancel_asked & bindparam("asks_back", type_=Boolean)
    upsert = new.on_conflict_do_update(
        index_elements=[TaskRow.id], set_=values, where=is_held & ~would_lose_cancel
    )
    return upsert.returning(TaskRow.id)
