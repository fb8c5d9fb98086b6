"""What 1.0 must know of the stored tasks, and no method of 0.3 tells: their order, and when they change."""

import asyncio
from collections import Counter
from contextlib import suppress
from contextvars import Context
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, select, tuple_

from onetree.agents.storage.database import ERRORS, Database, reaching
from onetree.agents.storage.tables import TaskRow

_POLL = 0.25


class PagePosition(NamedTuple):
    """A task's position in a list."""

    time: float
    """That of its status."""
    task_id: str


class ListedRow(NamedTuple):
    time: float
    task_id: str
    context_id: str
    state: str


class StoredTasks:
    def __init__(self, database: Database, agent: str, *, mixes_callers: bool = False) -> None:
        self.mixes_callers = mixes_callers
        """Callers whom a platform keeps apart are all one owner here."""
        self._database = database
        self._agent = agent
        self._watched: Counter[str] = Counter()
        self._reading: asyncio.Task[dict[str, float | None]] | None = None
        self._is_closing = False

    async def newest(
        self,
        owner: str,
        count: int,
        after: PagePosition | None,
        *,
        context_id: str | None,
        state: str | None,
        since: datetime | None,
    ) -> tuple[list[ListedRow], int]:
        """The next `count` of the owner's tasks that pass the filters, and how many pass them in all."""
        time = TaskRow.status_time
        wanted: list[ColumnElement[bool]] = [TaskRow.agent == self._agent, TaskRow.owner == owner]
        if context_id:
            wanted.append(TaskRow.context_id == context_id)
        if state:
            wanted.append(TaskRow.state == state)
        if since:
            wanted.append(time >= since.timestamp())
        page = select(time, TaskRow.id, TaskRow.context_id, TaskRow.state).where(*wanted)
        page = page.order_by(time.desc(), TaskRow.id.desc()).limit(count)
        if after:
            page = page.where(tuple_(time, TaskRow.id) < tuple(after))
        with reaching():
            [(total,)] = await self._database.execute(select(func.count()).where(*wanted))
            return [ListedRow(*row) for row in await self._database.execute(page)], total

    async def changes(self, task_id: str, timestamp: str) -> bool:
        """Wait until the task has a status of another time, or is gone. False if the server stops first.

        Any replica may change it, so the database is asked. All who wait share one query.
        """
        time = datetime.fromisoformat(timestamp).timestamp()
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

    async def _read_times(self) -> dict[str, float | None]:
        await asyncio.sleep(_POLL)
        ids = list(self._watched)
        query = select(TaskRow.id, TaskRow.status_time).where(TaskRow.id.in_(ids))
        # If the database fails now, the next round tries again.
        with suppress(*ERRORS):
            if ids and not self._is_closing:
                return dict.fromkeys(ids) | {row[0]: row[1] for row in await self._database.execute(query)}
        return {}
