"""What 1.0 must know of the stored tasks, and no method of 0.3 tells: their order, and when they change."""

import asyncio
from collections import Counter
from contextlib import suppress
from contextvars import Context
from datetime import datetime

from sqlalchemy import ColumnElement, Text, func, literal_column, select, text, tuple_

from onetree.agents.storage.database import ERRORS, Database, TaskRow, reaching

Place = tuple[str, str]
"""A task's place in a list: the time of its status, and its id."""

_POLL = 0.25
_STATUS_FIELD = {
    "sqlite": "json_extract(status, '$.{}')",
    # PostgreSQL stores JSON that has a NUL in it, but refuses to look into it.
    "postgresql": r"(replace(CAST(status AS text), '\u0000', '\u0020')::json ->> '{}')" ' COLLATE "C"',
}


class StoredTasks:
    def __init__(self, database: Database, agent: str) -> None:
        self._database, self._agent = database, agent
        self._state, time = (
            _STATUS_FIELD[database.engine.name].format(name) for name in ("state", "timestamp")
        )
        # Only a task that was just submitted has no time, so it is the newest.
        self._time = f"coalesce({time}, '9')"
        self._watched: Counter[str] = Counter()
        self._reading: asyncio.Task[dict[str, str | None]] | None = None
        self._is_closing = False

    async def add_index(self) -> None:
        """The index is no part of the format. Without it, a list only takes longer."""
        columns = f"agent, owner, ({self._time}), id, ({self._state}), context_id"
        create = f"CREATE INDEX IF NOT EXISTS onetree_task_list ON {TaskRow.__tablename__} ({columns})"
        with suppress(*ERRORS):
            await self._database.execute(text(create))

    async def newest(
        self,
        owner: str,
        count: int,
        after: Place | None,
        *,
        context_id: str | None,
        state: str | None,
        since: datetime | None,
    ) -> tuple[list[Place], int]:
        """The next `count` of the owner's tasks that pass the filters, and how many pass them in all.

        Times are compared as text, so `since` must be in UTC.
        """
        time = literal_column(self._time, Text)
        wanted: list[ColumnElement[bool]] = [TaskRow.agent == self._agent, TaskRow.owner == owner]
        if context_id:
            wanted.append(TaskRow.context_id == context_id)
        if state:
            wanted.append(literal_column(self._state, Text) == state)
        if since:
            wanted.append(time >= since.isoformat())
        page = select(time, TaskRow.id).where(*wanted).order_by(time.desc(), TaskRow.id.desc()).limit(count)
        if after:
            page = page.where(tuple_(time, TaskRow.id) < after)
        with reaching():
            [(total,)] = await self._database.execute(select(func.count()).where(*wanted))
            return [(row[0], row[1]) for row in await self._database.execute(page)], total

    async def changes(self, task_id: str, time: str | None) -> bool:
        """Wait until the task has a status of another time, or is gone. False if the server stops first.

        Any replica may change it, so the database is asked. All who wait share one query.
        """
        self._watched[task_id] += 1
        try:
            while not self._is_closing:
                if not self._reading or self._reading.done():
                    self._reading = asyncio.create_task(self._read_times(), context=Context())
                if (await asyncio.shield(self._reading)).get(task_id, time) != time:
                    return True
            return False
        finally:
            self._watched[task_id] -= 1
            if not self._watched[task_id]:
                del self._watched[task_id]

    def stop_waiting(self) -> None:
        self._is_closing = True

    async def _read_times(self) -> dict[str, str | None]:
        await asyncio.sleep(_POLL)
        ids = list(self._watched)
        query = select(TaskRow.id, literal_column(self._time, Text)).where(TaskRow.id.in_(ids))
        # If the database fails now, the next round tries again.
        with suppress(*ERRORS):
            if ids and not self._is_closing:
                return dict.fromkeys(ids) | {row[0]: row[1] for row in await self._database.execute(query)}
        return {}
