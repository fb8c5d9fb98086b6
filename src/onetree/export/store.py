"""`traces.db`: finished spans, and which destinations still wait for each.

Format 1 (`PRAGMA user_version`). A row's `data` is an OTLP `ExportTraceServiceRequest` that holds one
span, so rows can be joined into a request by concatenation.
"""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock

from onetree.errors import Problem

FORMAT = 1
FILE_NAME = "traces.db"

_SCHEMA = (
    "CREATE TABLE spans (id INTEGER PRIMARY KEY AUTOINCREMENT, trace_id TEXT NOT NULL,"
    " stored_at REAL NOT NULL, data BLOB NOT NULL)",
    "CREATE INDEX spans_by_trace ON spans (trace_id)",
    "CREATE TABLE unsent (span INTEGER NOT NULL REFERENCES spans ON DELETE CASCADE,"
    " destination TEXT NOT NULL, PRIMARY KEY (span, destination)) WITHOUT ROWID",
    "CREATE INDEX unsent_by_destination ON unsent (destination, span)",
    "CREATE TABLE pauses (destination TEXT PRIMARY KEY, until REAL NOT NULL)",
    f"PRAGMA user_version = {FORMAT}",
)


class Store:
    """Safe to share between threads and, through SQLite's locks, between processes."""

    def __init__(self, home: Path | None) -> None:
        """Open the store in `home`, or one in memory."""
        self.path = home / FILE_NAME if home else None
        if self.path:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self.path.exists():
                self.path.touch(mode=0o600)  # SQLite gives its side files the same mode.
        self._lock = threading.Lock()
        self._db = sqlite3.connect(self.path or ":memory:", isolation_level=None, check_same_thread=False)
        if self._version() == 0:
            self._create()
        if (version := self._version()) != FORMAT:
            raise Problem(
                f"{self.path} has format {version}, but this onetree reads {FORMAT}. Upgrade onetree."
            )
        self._db.executescript("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON")

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def add(self, spans: Sequence[tuple[str, bytes]], destinations: Sequence[str], wait: float = 2) -> None:
        """Store (trace id, data) pairs, giving up after `wait` seconds if the store is locked."""
        now = time.time()
        with self._writing(wait) as db:
            (last,) = db.execute("SELECT coalesce(max(id), 0) FROM spans").fetchone()
            db.executemany(
                "INSERT INTO spans (trace_id, stored_at, data) VALUES (?, ?, ?)",
                [(trace_id, now, data) for trace_id, data in spans],
            )
            for destination in destinations:
                db.execute("INSERT INTO unsent SELECT id, ? FROM spans WHERE id > ?", (destination, last))

    def trace(self, trace_id: str) -> bytes:
        """One trace as a serialised OTLP request."""
        rows = self._rows("SELECT data FROM spans WHERE trace_id = ? ORDER BY id", trace_id)
        return b"".join(data for (data,) in rows)

    def latest(self, limit: int | None = None, since: float = 0) -> list[str]:
        """The ids of the traces that got a span most recently, latest first, back to the time `since`."""
        found: dict[str, None] = {}
        with self._lock, closing(self._db.cursor()) as rows:
            for trace_id, stored_at in rows.execute("SELECT trace_id, stored_at FROM spans ORDER BY id DESC"):
                if stored_at < since or len(found) == limit:
                    break
                found[trace_id] = None
        return list(found)

    def starting_with(self, prefix: str, limit: int) -> list[str]:
        """Trace ids, by a prefix in lower-case hex."""
        query = "SELECT DISTINCT trace_id FROM spans WHERE trace_id >= ?1 AND trace_id < ?1 || 'g' LIMIT ?2"
        return [trace_id for (trace_id,) in self._rows(query, prefix, limit)]

    def beside(self, trace_id: str, limit: int) -> list[str]:
        """The ids of other traces that got spans while this one did, or just before or after."""
        rows = self._rows(
            "SELECT spans.trace_id FROM spans,"
            " (SELECT min(id) AS first, max(id) AS last FROM spans WHERE trace_id = ?1)"
            " WHERE id BETWEEN first - 200 AND last + 200 AND spans.trace_id != ?1"
            " GROUP BY spans.trace_id ORDER BY min(abs(id - last)) LIMIT ?2",
            trace_id,
            limit,
        )
        return [other for (other,) in rows]

    def unsent(self, destination: str, max_bytes: int) -> list[tuple[int, bytes]]:
        """The oldest spans that `destination` waits for: as many as fit, and at least one."""
        batch: list[tuple[int, bytes]] = []
        with self._lock:
            rows = self._db.execute(
                "SELECT id, data FROM unsent JOIN spans ON id = span WHERE destination = ? ORDER BY span",
                (destination,),
            )
            for row in rows:
                max_bytes -= len(row[1])
                if batch and (max_bytes < 0 or len(batch) == 2000):
                    break
                batch.append(row)
            rows.close()
        return batch

    def has_unsent(self, destination: str) -> bool:
        return bool(self._rows("SELECT 1 FROM unsent WHERE destination = ? LIMIT 1", destination))

    def unsent_counts(self) -> dict[str, int]:
        return dict(self._rows("SELECT destination, count(*) FROM unsent GROUP BY destination"))

    def mark_sent(self, destination: str, ids: Sequence[int]) -> None:
        with self._writing() as db:
            db.executemany(
                "DELETE FROM unsent WHERE span = ? AND destination = ?", [(i, destination) for i in ids]
            )
            if not self.path:  # Nobody reads a store in memory, so sent spans can go.
                db.executemany(
                    "DELETE FROM spans WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM unsent WHERE span = ?1)",
                    [(i,) for i in ids],
                )

    def reassign(self, old: str, new: str) -> None:
        with self._writing() as db:
            db.execute("UPDATE OR REPLACE unsent SET destination = ? WHERE destination = ?", (new, old))

    def pause(self, destination: str, seconds: float) -> None:
        """Note a `Retry-After`, for every process to honour."""
        with self._writing() as db:
            db.execute("REPLACE INTO pauses VALUES (?, ?)", (destination, time.time() + seconds))

    def is_paused(self, destination: str) -> bool:
        return bool(
            self._rows("SELECT 1 FROM pauses WHERE destination = ? AND until > ?", destination, time.time())
        )

    def prune(self, max_bytes: float, max_age: float) -> int:
        """Delete the oldest traces, whole, until both limits hold. Returns how many unsent spans went."""
        lost = 0
        while oldest := self._rows("SELECT trace_id, stored_at FROM spans ORDER BY id LIMIT 1"):
            trace_id, stored_at = oldest[0]
            if stored_at > time.time() - max_age and self._size() <= max_bytes:
                break
            with self._writing() as db:
                lost += db.execute(
                    "SELECT count(DISTINCT id) FROM spans JOIN unsent ON id = span WHERE trace_id = ?",
                    (trace_id,),
                ).fetchone()[0]
                db.execute("DELETE FROM spans WHERE trace_id = ?", (trace_id,))
        return lost

    def _size(self) -> int:
        query = "SELECT (page_count - freelist_count) * page_size"
        return int(
            self._rows(f"{query} FROM pragma_page_count, pragma_freelist_count, pragma_page_size")[0][0]
        )

    def _version(self) -> int:
        return int(self._rows("PRAGMA user_version")[0][0])

    def _create(self) -> None:
        # SQLite does not wait for a lock when it changes the journal mode, so processes take turns.
        with FileLock(f"{self.path}.lock", timeout=5, mode=0o600) if self.path else nullcontext():
            if self._version() == 0:
                self._db.execute("PRAGMA journal_mode = WAL")
                with self._writing() as db:
                    for statement in _SCHEMA:
                        db.execute(statement)

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _writing(self, wait: float = 2) -> Iterator[sqlite3.Connection]:
        if not self._lock.acquire(timeout=wait):
            raise sqlite3.OperationalError("database is locked")
        try:
            self._db.execute(f"PRAGMA busy_timeout = {int(wait * 1000)}")
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                yield self._db
        finally:
            self._lock.release()
