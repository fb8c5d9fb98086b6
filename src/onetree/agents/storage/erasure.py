"""Finds and deletes a user's or a session's tasks, conversations and turns."""

import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, delete, func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from onetree.agents.storage.database import ERRORS, cause, make_engine
from onetree.agents.storage.labels import SEVERAL, keep_only, labels_of_turns, speakers_of, turns_of
from onetree.agents.storage.tables import FORMAT, ConversationRow, FormatRow, TaskRow, WebhookRow
from onetree.agents.storage.tasks import RUNNING
from onetree.errors import Problem
from onetree.export.erasure import Subject
from onetree.tracing.policy.redaction.plain import MASK

_IS_RUNNING = TaskRow.state.in_([state.value for state in RUNNING])


class Counts(NamedTuple):
    tasks: int = 0
    conversations: int = 0
    turns: int = 0
    """The subject's turns in conversations where others have spoken too."""
    running: int = 0
    """The subject's tasks that are at work. Their process would write them again, so they stay."""
    mixed: int = 0
    """The tasks and conversations of several speakers in which the subject's text cannot be told apart."""
    unlabelled: int = 0
    """The tasks and conversations that do not say whose they are."""


class _Conversation:
    """One that has the subject's label, or that of several speakers."""

    def __init__(self, row: Any, subject: Subject) -> None:
        column = f"{subject.kind}_id"
        self._row = row
        self._data = json.loads(row.data)
        turns = turns_of(self._data)
        self._kept = []
        # Data in an agent's own format has no turns, so only the label of its row tells whose it is.
        self.is_mixed = not turns and getattr(row, column) == SEVERAL
        for turn in turns:
            speakers = speakers_of(turn, column)
            if speakers and speakers.issubset(subject.ids):
                continue
            self._kept.append(turn)
            if not speakers or speakers.intersection([*subject.ids, MASK]):
                self.is_mixed = True
        self.own_turns = len(turns) - len(self._kept)
        self.is_all_own = not self._kept and not self.is_mixed

    async def delete_own_turns(self, db: AsyncConnection) -> None:
        """The row goes or gets a new version, so a turn that is under way cannot bring them back."""
        as_read = {name: getattr(self._row, name) for name in ("agent", "owner", "id", "updated_at")}
        if self.is_all_own:
            done = await db.execute(delete(ConversationRow).filter_by(**as_read))
        else:
            keep_only(self._data, self._kept)
            values = {"data": json.dumps(self._data), "updated_at": time.time()}
            change = update(ConversationRow).values(values | labels_of_turns(self._kept))
            done = await db.execute(change.filter_by(**as_read))
        if not done.rowcount:
            raise Problem("A conversation has changed in the meantime.")


async def count_rows(address: str, subject: Subject) -> Counts:
    async with _connected(address) as db:
        return await _count(db, subject)


async def delete_rows(address: str, subject: Subject) -> None:
    is_own_task = _label(TaskRow, subject).in_(subject.ids) & ~_IS_RUNNING
    async with _connected(address) as db:
        await db.execute(
            delete(WebhookRow).where(WebhookRow.task_id.in_(select(TaskRow.id).where(is_own_task)))
        )
        await db.execute(delete(TaskRow).where(is_own_task))
        for conversation in await _conversations(db, subject):
            if conversation.is_all_own or conversation.own_turns:
                await conversation.delete_own_turns(db)


async def _conversations(db: AsyncConnection, subject: Subject) -> list[_Conversation]:
    may_be_own = _label(ConversationRow, subject).in_([*subject.ids, SEVERAL])
    rows = await db.execute(select(ConversationRow.__table__).where(may_be_own))
    return [_Conversation(row, subject) for row in rows]


async def _count(db: AsyncConnection, subject: Subject) -> Counts:
    async def count(rows: type[TaskRow | ConversationRow], *conditions: ColumnElement[bool]) -> int:
        return await db.scalar(select(func.count()).select_from(rows).where(*conditions)) or 0

    version = await db.scalar(select(FormatRow.version))
    if version == 1:  # That format has no labels.
        return Counts(unlabelled=await count(TaskRow) + await count(ConversationRow))
    if version != FORMAT:
        raise Problem(f"It has format {version}, but this onetree reads {FORMAT}. Upgrade onetree.")

    of_task = _label(TaskRow, subject)
    of_conversation = _label(ConversationRow, subject)
    conversations = await _conversations(db, subject)
    shared = [each for each in conversations if not each.is_all_own]
    return Counts(
        tasks=await count(TaskRow, of_task.in_(subject.ids), ~_IS_RUNNING),
        conversations=len(conversations) - len(shared),
        running=await count(TaskRow, of_task.in_(subject.ids), _IS_RUNNING),
        turns=sum(each.own_turns for each in shared),
        mixed=await count(TaskRow, of_task == SEVERAL) + sum(each.is_mixed for each in shared),
        unlabelled=await count(TaskRow, func.coalesce(of_task, MASK) == MASK)
        + await count(ConversationRow, func.coalesce(of_conversation, MASK) == MASK),
    )


def _label(rows: type[TaskRow | ConversationRow], subject: Subject) -> ColumnElement[str | None]:
    return rows.__table__.c[f"{subject.kind}_id"]


@asynccontextmanager
async def _connected(address: str) -> AsyncIterator[AsyncConnection]:
    """Unlike an agent's start, this neither migrates the database nor prunes it."""
    engine = make_engine(address)
    try:
        async with engine.begin() as db:
            yield db
    except ERRORS as error:
        raise Problem(cause(error)) from error
    finally:
        await engine.dispose()


def sqlite_file(address: str) -> Path | None:
    """The database's file, if it has one."""
    url = make_engine(address).url
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        return None
    return Path(str(url.database))
