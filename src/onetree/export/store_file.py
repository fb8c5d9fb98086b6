"""The SQLite file behind a store: making it, sharing it with other threads and processes, and losing it."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from onetree.errors import Problem
from onetree.tracing.host.filelock import disown
from onetree.tracing.host.forks import ForkAware, keep_untouched, unforked


class StoreFile(ForkAware):
    def __init__(self, path: Path | None, formats: Sequence[Sequence[str]]) -> None:
        """Open or make the file, and bring it to the last of the formats. No path means memory.

        Each format is the statements that make it from the one before. `PRAGMA user_version` has its number.
        """
        self.path = path
        self._db: sqlite3.Connection | None = None
        self._lock = threading.Lock()
        self._memory_locks: dict[str, threading.Lock] = {}
        self._file_locks: set[BaseFileLock] = set()
        super().__init__()
        if path and not path.exists():
            self._make_empty(path)
        self._identity = self._identify()
        self._was_deleted = False
        if self.version() < len(formats):
            self._migrate(formats)
        version = self.version()
        if version != len(formats):
            self.close()
            raise Problem(
                f"{path} has format {version}, but this onetree reads {len(formats)}. Upgrade onetree."
            )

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
    def named_lock(self, name: str, wait: float) -> Iterator[None]:
        """Keep out all others who ask for `name`, or raise `filelock.Timeout`.

        The system releases the lock of a process that has died.
        """
        if self.path:
            lock = _file_lock(Path(f"{self.path}.{name}.lock"), wait)
            self._file_locks.add(lock)
            try:
                with lock:
                    yield
            finally:
                self._file_locks.discard(lock)
        elif self._memory_locks.setdefault(name, threading.Lock()).acquire(timeout=wait):
            try:
                yield
            finally:
                self._memory_locks[name].release()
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
            if self.path:
                self._db = None
        while self._file_locks:
            disown(self._file_locks.pop())

    def _connect(self, wait: float) -> sqlite3.Connection:
        if self.is_deleted():
            raise sqlite3.OperationalError("the file was deleted")
        file = self.path or ":memory:"
        db = sqlite3.connect(file, timeout=wait, isolation_level=None, check_same_thread=False)
        db.executescript("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON")
        return db

    def _identify(self) -> tuple[int, int] | None:
        if not self.path:
            return None
        try:
            found = self.path.stat()
        except FileNotFoundError:
            return None
        return found.st_dev, found.st_ino

    def _make_empty(self, path: Path) -> None:
        with unforked, self._setup_lock():
            if not path.exists():
                # A process may still be using the side files of a deleted store. They must not be shared.
                for side in ("wal", "shm"):
                    Path(f"{path}-{side}").unlink(missing_ok=True)
                path.touch(mode=0o600)  # SQLite gives its side files the same mode.

    def _migrate(self, formats: Sequence[Sequence[str]]) -> None:
        """It is one transaction, so a crash leaves the file in the format that it had."""
        # SQLite does not wait for a lock when it changes the journal mode.
        with unforked, self._setup_lock():
            version = self.version()  # Another process may have been first.
            if version == 0:
                with self.reading() as db:
                    db.execute("PRAGMA journal_mode = WAL")
            with self.writing(wait=10) as db:
                for number, statements in enumerate(formats[version:], version + 1):
                    for statement in statements:
                        db.execute(statement)
                    db.execute(f"PRAGMA user_version = {number}")

    def _setup_lock(self) -> AbstractContextManager[object]:
        if self.path:
            return _file_lock(Path(f"{self.path}.lock"), wait=5)
        return nullcontext()


def _file_lock(path: Path, wait: float) -> BaseFileLock:
    """Makes the folder if it is missing, because filelock would make one that everybody can read."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return FileLock(path, timeout=wait, mode=0o600, thread_local=False)
