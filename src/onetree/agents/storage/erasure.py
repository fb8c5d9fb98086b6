"""Finds and deletes a user's or a session's tasks and conversations."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import ColumnElement, delete, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from onetree.agents.storage.database import ERRORS, cause, make_engine
from onetree.agents.storage.tables import FORMAT, ConversationRow, FormatRow, TaskRow, WebhookRow
from onetree.agents.storage.tasks import RUNNING
from onetree.errors import Problem
from onetree.export.erasure import Subject
from onetree.tracing.policy.redaction.plain import MASK

_IS_RUNNING = TaskRow.state.in_([state.value for state in RUNNING])


class Counts(NamedTuple):
    tasks: int = 0
    conversations: int = 0
    running: int = 0
    """The subject's tasks that are at work. Their process would write them again, so they stay."""
    continued: int = 0
    """The conversations of the subject's tasks in which somebody else has had the last turn."""
    unlabelled: int = 0
    """The tasks and conversations that do not say whose they are."""


async def count_rows(address: str, subject: Subject) -> Counts:
    async with _connected(address) as db:
        return await _count(db, subject)


async def delete_rows(address: str, subject: Subject) -> None:
    is_own_task = _label(TaskRow, subject).in_(subject.ids) & ~_IS_RUNNING
    is_own_conversation = _label(ConversationRow, subject).in_(subject.ids)
    async with _connected(address) as db:
        await db.execute(
            delete(WebhookRow).where(WebhookRow.task_id.in_(select(TaskRow.id).where(is_own_task)))
        )
        await db.execute(delete(TaskRow).where(is_own_task))
        await db.execute(delete(ConversationRow).where(is_own_conversation))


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
    contexts = select(TaskRow.context_id).where(of_task.in_(subject.ids))
    return Counts(
        tasks=await count(TaskRow, of_task.in_(subject.ids), ~_IS_RUNNING),
        conversations=await count(ConversationRow, of_conversation.in_(subject.ids)),
        running=await count(TaskRow, of_task.in_(subject.ids), _IS_RUNNING),
        continued=await count(
            ConversationRow, ConversationRow.id.in_(contexts), of_conversation.not_in([*subject.ids, MASK])
        ),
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
