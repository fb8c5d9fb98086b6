"""The SQLite file behind a store: making it, sharing it with other threads and processes, and losing it."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from onetree.tracing.forks import ForkAware, keep_untouched, unforked
from onetree.tracing.patches.filelock import disown


class StoreFile(ForkAware):
    def __init__(self, path: Path | None, schema: Sequence[str]) -> None:
        """Open the file, or make it with `schema`, which must set `user_version`. No path means memory."""
        self.path = path
        self._db: sqlite3.Connection | None = None
        self._lock = threading.Lock()
        self._memory_turns: dict[str, threading.Lock] = {}
        self._file_turns: set[BaseFileLock] = set()
        super().__init__()
        if path and not path.exists():
            self._make_empty(path)
        self._identity, self._was_deleted = self._identify(), False
        if self.version() == 0:
            self._create(schema)

    def version(self) -> int:
        with self.reading() as db:
            return int(db.execute("PRAGMA user_version").fetchone()[0])

    def size(self) -> int:
        """The bytes in use. The file may be larger, since SQLite keeps free pages for later."""
        query = "SELECT (page_count - freelist_count) * page_size"
        with self.reading() as db:
            found = db.execute(f"{query} FROM pragma_page_count, pragma_freelist_count, pragma_page_size")
            return int(found.fetchall()[0][0])

    def is_deleted(self) -> bool:
        """Whether the path no longer leads to the file that was opened. A new one may get its inode."""
        self._was_deleted |= self._identify() != self._identity
        return self._was_deleted

    def close(self) -> None:
        """Any later use opens the file again."""
        with unforked, self._lock:
            if self._db:
                self._db.close()
                self._db = None

    @contextmanager
    def reading(self, wait: float = 5) -> Iterator[sqlite3.Connection]:
        """`wait` is for this process's other threads and for other processes together."""
        deadline = time.monotonic() + wait
        with unforked:
            if not self._lock.acquire(timeout=wait):
                raise sqlite3.OperationalError("database is locked")
            try:
                db = self._db = self._db or self._connect(deadline - time.monotonic())
                db.execute(f"PRAGMA busy_timeout = {round((deadline - time.monotonic()) * 1000)}")
                yield db
            finally:
                self._lock.release()

    @contextmanager
    def writing(self, wait: float = 2) -> Iterator[sqlite3.Connection]:
        with self.reading(wait) as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    @contextmanager
    def turn(self, name: str, wait: float) -> Iterator[None]:
        """Keep out all others who ask for `name`, or raise `filelock.Timeout`. A dead process has no turn."""
        if self.path:
            lock = _file_lock(Path(f"{self.path}.{name}.lock"), wait)
            self._file_turns.add(lock)
            try:
                with lock:
                    yield
            finally:
                self._file_turns.discard(lock)
        elif (held := self._memory_turns.setdefault(name, threading.Lock())).acquire(timeout=wait):
            try:
                yield
            finally:
                held.release()
        else:
            raise Timeout(name)

    def before_fork(self) -> None:
        """SQLite in the fork would believe that it holds the locks of an open file, which it does not."""
        if self.path:
            self.close()

    def in_fork(self) -> None:
        self._lock = threading.Lock()
        if self._db:
            keep_untouched(self._db)
            self._db = None if self.path else self._db
        while self._file_turns:
            disown(self._file_turns.pop())

    def _connect(self, wait: float) -> sqlite3.Connection:
        if self.is_deleted():
            raise sqlite3.OperationalError("the file was deleted")
        file = self.path or ":memory:"
        db = sqlite3.connect(file, timeout=wait, isolation_level=None, check_same_thread=False)
        db.executescript("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON")
        return db

    def _identify(self) -> tuple[int, int] | None:
        try:
            return (found.st_dev, found.st_ino) if self.path and (found := self.path.stat()) else None
        except FileNotFoundError:
            return None

    def _make_empty(self, path: Path) -> None:
        with unforked, self._alone():
            if not path.exists():
                # A process may still be using the side files of a deleted store. They must not be shared.
                for side in ("wal", "shm"):
                    Path(f"{path}-{side}").unlink(missing_ok=True)
                path.touch(mode=0o600)  # SQLite gives its side files the same mode.

    def _create(self, schema: Sequence[str]) -> None:
        with unforked, self._alone():  # SQLite does not wait for a lock when it changes the journal mode.
            if self.version() == 0:
                with self.reading() as db:
                    db.execute("PRAGMA journal_mode = WAL")
                with self.writing() as db:
                    for statement in schema:
                        db.execute(statement)

    def _alone(self) -> AbstractContextManager[object]:
        return _file_lock(Path(f"{self.path}.lock"), wait=5) if self.path else nullcontext()


def _file_lock(path: Path, wait: float) -> BaseFileLock:
    """Makes the folder if it is missing, because filelock would make one that everybody can read."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return FileLock(path, timeout=wait, mode=0o600, thread_local=False)
