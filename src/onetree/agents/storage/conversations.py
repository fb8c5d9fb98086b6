"""What an agent remembers. It is read afresh each turn, so any replica can serve the next one."""

import asyncio
import json
import logging
import time
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from sqlalchemy import Executable, select, update

from onetree.agents.storage.database import ERRORS, Database, cause, insert_into, reaching
from onetree.agents.storage.labels import (
    NOBODY,
    current_labels,
    label_new_messages,
    labels_of,
    with_current_labels,
)
from onetree.agents.storage.tables import ConversationRow
from onetree.errors import Problem

log = logging.getLogger(__name__)

_locks: WeakValueDictionary[tuple[str, ...], asyncio.Lock] = WeakValueDictionary()
_waiting: dict[tuple[object, ...], "Conversation"] = {}
"""Those whose last turn the database has not taken yet. The next turn writes it before it reads."""


class Conflict(Problem):
    def __init__(self) -> None:
        super().__init__(
            "The conversation was changed elsewhere during this turn, so the turn is not remembered. "
            "Send the message again."
        )


class Conversation:
    """A JSON object, filed under the agent, the caller and the id together.

    A row's `updated_at` serves as its version: `save` writes only over the row that `load` read.
    """

    def __init__(self, database: Database, *, agent: str, owner: str, id: str) -> None:
        self._database = database
        self._key = {"agent": agent, "owner": owner, "id": id}
        self._had_row: bool | None = None
        """What the last `load` found. None before the first."""
        self._versions: list[float] = []
        """The one that was loaded, and those written since. So a write can be repeated."""
        self._labels = NOBODY
        self._unsaved: Executable | None = None
        self._has_conflict = False
        self._address = (database, agent, owner, id)
        self.lock = _locks.setdefault((agent, owner, id), asyncio.Lock())
        """Hold it for a turn, so that this process takes a conversation's turns one after another."""

    async def load(self) -> dict[str, Any]:
        query = select(ConversationRow.__table__).filter_by(**self._key)
        earlier = _waiting.get(self._address)
        if earlier:
            with suppress(*ERRORS):
                await earlier._flush()
        with reaching():
            await self.write_unsaved()
            rows = await self._database.execute(query)
        self._had_row = bool(rows)
        self._versions = [row.updated_at for row in rows]
        if not rows:
            self._labels = NOBODY
            return {}
        self._labels = labels_of(rows[0])
        data = dict(json.loads(rows[0].data))
        # The messages of format 1 have no labels, and must not get those of this turn.
        label_new_messages(data, NOBODY)
        return data

    async def save(self, data: dict[str, Any]) -> None:
        """Raises `Conflict` if another process has changed or deleted the conversation since `load`.

        A failure of the database does not cost the answer: the write waits for `write_unsaved`, or for
        this process's next turn.
        """
        if self._had_row is None:
            await self.load()
        version = time.time()
        self._versions.append(version)
        self._labels = with_current_labels(self._labels)
        label_new_messages(data, current_labels())
        self._unsaved = self._write({"data": json.dumps(data), "updated_at": version, **self._labels})
        try:
            await self.write_unsaved()
        except ERRORS as error:
            log.warning("Could not write the conversation (%s), so this turn may be forgotten.", cause(error))
            _waiting[self._address] = self

    async def write_unsaved(self, *, urgent: bool = False) -> None:
        """Write what was last given to `save`, unless that is done. Raises `Conflict` as `save` does."""
        await self._flush(urgent=urgent)
        if self._has_conflict:
            self._has_conflict = False
            raise Conflict

    def drop_unsaved(self) -> None:
        self._unsaved = None
        if _waiting.get(self._address) is self:
            del _waiting[self._address]

    async def _flush(self, *, urgent: bool = False) -> None:
        write = self._unsaved
        if write is None:
            return
        is_written = bool(await self._database.execute(write, urgent=urgent))
        # The next turn and the heartbeat may both be here. The one that ends first has the true result.
        if self._unsaved is write:
            self._has_conflict = not is_written
            self.drop_unsaved()

    def _write(self, changes: dict[str, Any]) -> Executable:
        is_unchanged = ConversationRow.updated_at.in_(list(self._versions))
        if self._had_row:
            change = update(ConversationRow).filter_by(**self._key).where(is_unchanged).values(changes)
            return change.returning(ConversationRow.id)
        new = insert_into(self._database.engine.name, ConversationRow).values(self._key | changes)
        upsert = new.on_conflict_do_update(index_elements=list(self._key), set_=changes, where=is_unchanged)
        return upsert.returning(ConversationRow.id)
