"""What an agent remembers. It is read afresh each turn, so any replica can serve the next one."""

import asyncio
import json
from typing import Any
from weakref import WeakValueDictionary

from sqlalchemy import select

from onetree.agents.storage.database import Database, reaching
from onetree.agents.storage.tables import ConversationRow, current_labels

_locks: WeakValueDictionary[tuple[str, ...], asyncio.Lock] = WeakValueDictionary()


class Conversation:
    """A JSON object, filed under the agent, the caller and the id together."""

    def __init__(self, database: Database, *, agent: str, owner: str, id: str) -> None:
        self._database = database
        self._key = {"agent": agent, "owner": owner, "id": id}
        self.lock = _locks.setdefault((agent, owner, id), asyncio.Lock())
        """Hold it for a turn, so that this process takes a conversation's turns one after another."""

    async def load(self) -> dict[str, Any]:
        await self._database.catch_up()
        with reaching():
            rows = await self._database.execute(select(ConversationRow.data).filter_by(**self._key))
        if not rows:
            return {}
        return dict(json.loads(rows[0].data))

    async def save(self, data: dict[str, Any]) -> None:
        await self._database.upsert(ConversationRow, **self._key, **current_labels(), data=json.dumps(data))
