"""The database of tasks and conversations: its tables, its format version and its retention."""

import logging
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

from a2a.server.models import PushNotificationConfigMixin, TaskMixin
from filelock import AsyncFileLock
from sqlalchemy import (
    AsyncAdaptedQueuePool,
    Double,
    Insert,
    Text,
    delete,
    event,
    insert,
    make_url,
    select,
    text,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from onetree.errors import Problem, UsageProblem
from onetree.settings import Settings

log = logging.getLogger(__name__)

FORMAT = 1
FILE_NAME = "agents.db"
ERRORS = (SQLAlchemyError, OSError)


class Unavailable(Problem):
    def __init__(self) -> None:
        super().__init__("The agent's database is not available. Try again later.")


@contextmanager
def reaching() -> Iterator[None]:
    """The cause of a failure goes to the log. It names hosts and SQL, which are not for callers."""
    try:
        yield
    except ERRORS as error:
        log.warning("The database failed (%s).", _cause(error))
        raise Unavailable from error


class Base(DeclarativeBase):
    pass


class FormatRow(Base):
    __tablename__ = "onetree_format"
    version: Mapped[int] = mapped_column(primary_key=True)


class TaskRow(TaskMixin, Base):
    """a2a-sdk's columns, whose task it is, and what replicas need to know of it."""

    __tablename__ = "onetree_tasks"
    # A caller may choose a context id that is longer than a UUID.
    context_id: Mapped[str] = mapped_column(Text)
    agent: Mapped[str] = mapped_column(Text)
    owner: Mapped[str] = mapped_column(Text)
    running: Mapped[bool] = mapped_column(index=True)
    cancel_asked: Mapped[bool]
    """Set by a replica that got the cancel but does not run the task."""
    updated_at: Mapped[float] = mapped_column(Double, index=True)


class WebhookRow(PushNotificationConfigMixin, Base):
    __tablename__ = "onetree_webhooks"


class ConversationRow(Base):
    __tablename__ = "onetree_conversations"
    agent: Mapped[str] = mapped_column(Text, primary_key=True)
    owner: Mapped[str] = mapped_column(Text, primary_key=True)
    id: Mapped[str] = mapped_column(Text, primary_key=True)
    data: Mapped[str] = mapped_column(Text)
    updated_at: Mapped[float] = mapped_column(Double, index=True)


class Database:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.engine = _engine(settings.database_url or f"sqlite:///{settings.home / FILE_NAME}")

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        try:
            await self._open()
            yield
        finally:
            await self.engine.dispose()

    async def upsert(self, table: type[Base], **values: Any) -> bool:
        """Write a row. A failure is logged and does not cost the answer."""
        statement = _upsert_statement(self.engine.name, table)
        try:
            async with self.engine.begin() as connection:
                await connection.execute(statement, {**values, "updated_at": time.time()})
        except ERRORS as error:
            log.warning(
                "Could not write to %s (%s), so this turn may be forgotten.",
                table.__tablename__,
                _cause(error),
            )
            return False
        return True

    async def prune(self) -> None:
        """Delete what has not been touched for ONETREE_RETENTION_DAYS."""
        cutoff = time.time() - self._settings.retention_days * 86400
        old_tasks = select(TaskRow.id).where(TaskRow.updated_at < cutoff)
        # If the database fails now, the next round tries again.
        with suppress(*ERRORS):
            async with self.engine.begin() as connection:
                await connection.execute(delete(WebhookRow).where(WebhookRow.task_id.in_(old_tasks)))
                for table in (TaskRow, ConversationRow):
                    await connection.execute(delete(table).where(table.updated_at < cutoff))

    async def _open(self) -> None:
        try:
            await self._prepare()
        except ERRORS as error:
            if self._settings.database_url:
                raise Problem(
                    f"Cannot open the database ({_cause(error)}). Check ONETREE_DATABASE_URL."
                ) from error
            log.warning(
                "Cannot use %s (%s). Conversations last until exit.", self.engine.url.database, _cause(error)
            )
            await self.engine.dispose()
            self.engine = _engine("sqlite://")
            await self._prepare()
        await self.prune()

    async def _prepare(self) -> None:
        """Create the tables. Processes that start together take turns."""
        file = self.engine.url.database if self.engine.name == "sqlite" else None
        if file and not Path(file).exists():
            Path(file).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            Path(file).touch(mode=0o600)
        turn = AsyncFileLock(f"{file}.lock", timeout=30, mode=0o600) if file else nullcontext()
        async with turn, self.engine.begin() as connection:
            lock = (
                "PRAGMA journal_mode = WAL"
                if self.engine.name == "sqlite"
                else "SELECT pg_advisory_xact_lock(1733)"
            )
            await connection.execute(text(lock))
            await connection.run_sync(
                Base.metadata.create_all, [Base.metadata.tables[FormatRow.__tablename__]]
            )
            version = await connection.scalar(select(FormatRow.version))
            if version is None:
                await connection.execute(insert(FormatRow).values(version=FORMAT))
            elif version != FORMAT:
                raise Problem(
                    f"The database has format {version}, but this onetree reads {FORMAT}. Upgrade onetree."
                )
            await connection.run_sync(Base.metadata.create_all)


# Building a statement costs more than running it, so each is built once.
@cache
def _upsert_statement(dialect: str, table: type[Base]) -> Insert:
    statement: postgresql.Insert | sqlite.Insert = (postgresql if dialect == "postgresql" else sqlite).insert(
        table
    )
    return statement.on_conflict_do_update(
        index_elements=list(table.__table__.primary_key), set_=dict(statement.excluded)
    )


def _engine(address: str) -> AsyncEngine:
    try:
        url = make_url(address)
        backend = url.get_backend_name().lower()
        if backend in ("postgres", "postgresql"):
            # asyncpg reads the options as libpq spells them, such as sslmode. SQLAlchemy does not.
            dsn = url.set(drivername="postgresql").render_as_string(hide_password=False)
            options = {"dsn": dsn, "timeout": 10}
            return create_async_engine("postgresql+asyncpg://", pool_pre_ping=True, connect_args=options)
        if backend != "sqlite":
            raise ArgumentError(backend)
    except (ArgumentError, ValueError):
        raise UsageProblem(
            "ONETREE_DATABASE_URL must be postgresql://USER@HOST/NAME or sqlite:///PATH."
        ) from None
    except ImportError:
        raise UsageProblem(
            "PostgreSQL needs a driver: install onetree with its `postgresql` extra."
        ) from None
    # SQLite takes one writer at a time, and one connection queues them without busy waits.
    engine = create_async_engine(
        url.set(drivername="sqlite+aiosqlite"),
        poolclass=AsyncAdaptedQueuePool,
        pool_size=1,
        max_overflow=0,
        isolation_level="AUTOCOMMIT",
        skip_autocommit_rollback=True,
    )
    event.listen(
        engine.sync_engine, "connect", lambda db, _: db.cursor().execute("PRAGMA synchronous = NORMAL")
    )
    return engine


def _cause(error: Exception) -> str:
    return str(getattr(error, "orig", None) or error).partition("\n")[0]
