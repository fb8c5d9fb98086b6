"""The database of tasks and conversations: its connections, its retries and its retention."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import AsyncFileLock
from sqlalchemy import (
    AsyncAdaptedQueuePool,
    Executable,
    Row,
    delete,
    event,
    make_url,
    select,
    text,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from onetree.agents.storage import migrations
from onetree.agents.storage.tables import Base, ConversationRow, TaskRow, WebhookRow
from onetree.errors import Problem, UsageProblem
from onetree.settings import Settings

log = logging.getLogger(__name__)

FILE_NAME = "agents.db"
ERRORS = (SQLAlchemyError, OSError)
_RETRY_DELAYS = (0.05, 0.2)


class Unavailable(Problem):
    def __init__(self) -> None:
        super().__init__("The agent's database is not available. Try again later.")


@contextmanager
def reaching() -> Iterator[None]:
    """The cause of a failure goes to the log. It names hosts and SQL, which are not for callers."""
    try:
        yield
    except ERRORS as error:
        log.warning("The database failed (%s).", cause(error))
        raise Unavailable from error


class Database:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        address = settings.database_url or f"sqlite:///{settings.home / FILE_NAME}"
        self.engine = make_engine(address)
        is_in_memory = self.engine.name == "sqlite" and self.engine.url.database in (None, "", ":memory:")
        if is_in_memory:
            self._urgent_engine = self.engine
        else:
            self._urgent_engine = make_engine(address)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        try:
            await self._open()
            yield
        finally:
            await self.engine.dispose()
            await self._urgent_engine.dispose()

    async def execute(
        self, statement: Executable, values: dict[str, Any] | None = None, *, urgent: bool = False
    ) -> Sequence[Row[*tuple[Any, ...]]]:
        """Run one statement, and try again if that fails. It must be safe to run twice.

        An urgent statement has a connection of its own, so it does not queue behind a burst of others.
        """
        if urgent:
            engine = self._urgent_engine
        else:
            engine = self.engine
        for delay in _RETRY_DELAYS:
            with suppress(*ERRORS):
                return await _execute(engine, statement, values)
            await asyncio.sleep(delay)
        return await _execute(engine, statement, values)

    async def prune(self) -> None:
        """Delete what has not been touched for ONETREE_RETENTION_DAYS."""
        cutoff = time.time() - self.settings.retention_days * 86400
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
            if self.settings.database_url:
                raise Problem(
                    f"Cannot open the database ({cause(error)}). Check ONETREE_DATABASE_URL."
                ) from error
            log.warning(
                "Cannot use %s (%s). Conversations last until exit.", self.engine.url.database, cause(error)
            )
            await self.engine.dispose()
            self.engine = self._urgent_engine = make_engine("sqlite://")
            await self._prepare()
        await self.prune()

    async def _prepare(self) -> None:
        """Make or migrate the tables. Of processes that start together, one does it and the others wait."""
        if self.engine.name == "postgresql":
            async with self.engine.begin() as connection:
                await connection.execute(text("SELECT pg_advisory_xact_lock(1733)"))
                await connection.run_sync(migrations.prepare)
            return

        file = self.engine.url.database
        if file and not Path(file).exists():
            Path(file).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            Path(file).touch(mode=0o600)
        lock = AsyncFileLock(f"{file}.lock", timeout=300, mode=0o600) if file else nullcontext()
        async with lock, self.engine.connect() as connection:
            await connection.execute(text("PRAGMA journal_mode = WAL"))
            # The engine commits each statement by itself. After an error, disposing of it rolls this back.
            await connection.execute(text("BEGIN IMMEDIATE"))
            await connection.run_sync(migrations.prepare)
            await connection.execute(text("COMMIT"))


async def _execute(
    engine: AsyncEngine, statement: Executable, values: dict[str, Any] | None
) -> Sequence[Row[*tuple[Any, ...]]]:
    async with engine.begin() as connection:
        result = await connection.execute(statement, values)
        if not result.returns_rows:
            return ()
        return result.all()


def insert_into(dialect: str, table: type[Base]) -> postgresql.Insert | sqlite.Insert:
    """An insert that can be told what to do if the row is there."""
    return (postgresql.insert if dialect == "postgresql" else sqlite.insert)(table)


def make_engine(address: str) -> AsyncEngine:
    """The wait for a free connection has no time limit, because a long queue is no fault of the database."""
    try:
        url = make_url(address)
        backend = url.get_backend_name().lower()
        if backend in ("postgres", "postgresql"):
            # asyncpg reads the options as libpq spells them, such as sslmode. SQLAlchemy does not.
            dsn = url.set(drivername="postgresql").render_as_string(hide_password=False)
            options = {"dsn": dsn, "timeout": 10, "command_timeout": 60}
            return create_async_engine(
                "postgresql+asyncpg://", pool_pre_ping=True, pool_timeout=None, connect_args=options
            )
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
        pool_timeout=None,
        isolation_level="AUTOCOMMIT",
        skip_autocommit_rollback=True,
    )
    event.listen(
        engine.sync_engine, "connect", lambda db, _: db.cursor().execute("PRAGMA synchronous = NORMAL")
    )
    return engine


def cause(error: Exception) -> str:
    return str(getattr(error, "orig", None) or error).partition("\n")[0] or type(error).__name__
