"""`traces.db`: finished spans, and which destinations still wait for each.

Format 2 (`PRAGMA user_version`). A row's `data` is an OTLP `ExportTraceServiceRequest` that holds one
span, so rows can be joined into a request by concatenation.
"""

import math
import sqlite3
import time
from collections.abc import Collection, Container, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path
from typing import Any, Literal, NamedTuple

from onetree.export.store_file import StoreFile

FILE_NAME = "traces.db"
MAX_SPANS = 2000
"""The most spans that are read at once."""

_FORMAT_1 = (
    "CREATE TABLE spans (id INTEGER PRIMARY KEY AUTOINCREMENT, trace_id TEXT NOT NULL,"
    " stored_at REAL NOT NULL, data BLOB NOT NULL)",
    "CREATE INDEX spans_by_trace ON spans (trace_id)",
    "CREATE TABLE unsent (span INTEGER NOT NULL REFERENCES spans ON DELETE CASCADE,"
    " destination TEXT NOT NULL, PRIMARY KEY (span, destination)) WITHOUT ROWID",
    "CREATE INDEX unsent_by_destination ON unsent (destination, span)",
    "CREATE TABLE pauses (destination TEXT PRIMARY KEY, until REAL NOT NULL)",
)
_FORMAT_2 = (
    # `analysis/index.py` makes the summaries from the spans. Format 1 may have fewer of their columns.
    "DROP TABLE IF EXISTS summaries_1",
    "CREATE TABLE summaries (last_span INTEGER PRIMARY KEY REFERENCES spans ON DELETE CASCADE,"
    " trace_id, state, start, seconds, session, user, raw, tokens, incomplete_calls, dollars, unpriced_calls,"
    " agents, releases, environments, name, question, agent_words, words, UNIQUE (trace_id))",
    "CREATE INDEX pending_summaries ON summaries (last_span) WHERE state IS NULL",
    # Format 1 noted an unanswered request as a pause of the destination "ID unanswered".
    "CREATE TABLE unanswered (destination TEXT PRIMARY KEY, until REAL NOT NULL)",
    "INSERT INTO unanswered SELECT replace(destination, ' unanswered', ''), until FROM pauses"
    " WHERE destination LIKE '% unanswered'",
    "DELETE FROM pauses WHERE destination LIKE '% unanswered'",
    "ALTER TABLE spans ADD COLUMN is_mapped INTEGER NOT NULL DEFAULT 0",
    # `onetree collect` has stored the span. These rows are its record of what has left.
    "ALTER TABLE spans ADD COLUMN is_collected INTEGER NOT NULL DEFAULT 0",
    # The collector has acknowledged the span, so no process may prune it before it is sent.
    "ALTER TABLE unsent ADD COLUMN is_pinned INTEGER NOT NULL DEFAULT 0",
    # Where a span would go if the collector's sampling had chosen its trace.
    "CREATE TABLE withheld (span INTEGER NOT NULL REFERENCES spans ON DELETE CASCADE,"
    " destination TEXT NOT NULL, PRIMARY KEY (span, destination)) WITHOUT ROWID",
)
_UNSENT = "SELECT id, data, is_mapped FROM unsent JOIN spans ON id = span WHERE destination = ?"
_IS_PINNED = "EXISTS (SELECT 1 FROM unsent WHERE span = spans.id AND is_pinned)"
_OF_TRACE = "span IN (SELECT id FROM spans WHERE trace_id = ?)"


Note = Literal["pauses", "unanswered"]
"""What all senders must know of a destination for a while: that it has asked for a pause with `Retry-After`,
or that a process has left without the answer to its last request."""


class Waiting(NamedTuple):
    """A span on its way into a store."""

    trace_id: str
    data: bytes
    destinations: Sequence[str] = ()
    is_mapped: bool = False
    """Whether Langfuse can be sent `data` as it is."""


class Unsent(NamedTuple):
    """A span on its way from a store to one destination."""

    id: int
    data: bytes
    is_mapped: bool


class Store:
    """Safe to share between threads and, through SQLite's locks, between processes and their forks."""

    def __init__(self, home: Path | None) -> None:
        """Open the store in `home`, or one in memory."""
        self.path = home / FILE_NAME if home else None
        self.file = StoreFile(self.path, [_FORMAT_1, _FORMAT_2])

    def close(self) -> None:
        self.file.close()

    def is_deleted(self) -> bool:
        return self.file.is_deleted()

    def sending_lock(self, destination: str, wait: float) -> AbstractContextManager[None]:
        """Whoever sends to `destination` holds this. It raises `filelock.Timeout` after `wait` seconds."""
        return self.file.named_lock(destination, wait)

    def add(self, spans: Sequence[Waiting], wait: float = 2) -> None:
        """It gives up after `wait` seconds if the store is locked."""
        with self.file.writing(wait) as db:
            ids = _insert(db, spans, is_collected=False)
            unsent = [(span_id, each) for span_id, span in ids.items() for each in span.destinations]
            db.executemany("INSERT INTO unsent VALUES (?, ?, 0)", unsent)

    def add_collected(self, spans: Sequence[Waiting], chosen_traces: Collection[str]) -> None:
        """Store a collector's spans. Only the chosen traces are sent, with all that was withheld of them."""
        unsent: list[tuple[int, str]] = []
        withheld: list[tuple[int, str]] = []
        with self.file.writing() as db:
            for span_id, span in _insert(db, spans, is_collected=True).items():
                rows = unsent if span.trace_id in chosen_traces else withheld
                rows += [(span_id, each) for each in span.destinations]
            db.executemany("INSERT INTO unsent VALUES (?, ?, 1)", unsent)
            db.executemany("INSERT INTO withheld VALUES (?, ?)", withheld)
            for trace_id in chosen_traces:
                db.execute(f"INSERT INTO unsent SELECT *, 1 FROM withheld WHERE {_OF_TRACE}", (trace_id,))
                db.execute(f"DELETE FROM withheld WHERE {_OF_TRACE}", (trace_id,))

    def collected(self, trace_id: str, limit: int) -> Iterator[bytes]:
        """The latest spans of a trace that a collector has stored."""
        query = "SELECT data FROM spans WHERE trace_id = ? AND is_collected ORDER BY id DESC LIMIT ?"
        with self.file.reading() as db, closing(db.execute(query, (trace_id, limit))) as rows:
            for (data,) in rows:
                yield data

    def is_withheld(self, trace_id: str) -> bool:
        return bool(self._rows(f"SELECT 1 FROM withheld WHERE {_OF_TRACE} LIMIT 1", trace_id))

    def pin_only(self, destinations: Sequence[str]) -> None:
        """For a collector that starts. What waits for a destination that it has left can be pruned again."""
        is_current = f"(destination IN ({', '.join('?' * len(destinations))}))"
        with self.file.writing() as db:
            query = f"UPDATE unsent SET is_pinned = NOT is_pinned WHERE is_pinned != {is_current}"
            db.execute(query, destinations)

    def trace(self, trace_id: str) -> bytes:
        """One trace as a serialised OTLP request."""
        rows = self._rows("SELECT data FROM spans WHERE trace_id = ? ORDER BY id", trace_id)
        return b"".join(data for (data,) in rows)

    def latest(self, limit: int | None = None, since: float = 0) -> list[str]:
        """The ids of the traces that got a span most recently, latest first, back to the time `since`."""
        found: dict[str, None] = {}
        with self.file.reading() as db, closing(db.cursor()) as rows:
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

    def unsent(
        self,
        destination: str,
        max_bytes: int,
        *,
        limit: int = MAX_SPANS,
        skip: Container[int] = (),
        newest_first: bool = False,
    ) -> list[Unsent]:
        """The oldest spans that `destination` waits for: as many as fit, and at least one."""
        batch: list[Unsent] = []
        order = "DESC" if newest_first else "ASC"
        query = f"{_UNSENT} ORDER BY span {order}"
        with self.file.reading() as db, closing(db.execute(query, (destination,))) as rows:
            for span in map(Unsent._make, rows):
                if span.id not in skip:
                    max_bytes -= len(span.data)
                    if batch and (max_bytes < 0 or len(batch) == limit):
                        break
                    batch.append(span)
        return batch

    def unsent_span(self, destination: str, span: int) -> list[Unsent]:
        """A batch of that one span, or an empty one if `destination` no longer waits for it."""
        return [Unsent(*row) for row in self._rows(f"{_UNSENT} AND span = ?", destination, span)]

    def has_unsent(self, destination: str, up_to: int = 2**63 - 1, wait: float = 5) -> bool:
        query = "SELECT 1 FROM unsent WHERE destination = ? AND span <= ? LIMIT 1"
        return bool(self._rows(query, destination, up_to, wait=wait))

    def last_id(self, wait: float = 5) -> int:
        return int(self._rows("SELECT coalesce(max(id), 0) FROM spans", wait=wait)[0][0])

    def count_unsent(self) -> int:
        """How many spans wait for at least one destination."""
        return int(self._rows("SELECT count(DISTINCT span) FROM unsent")[0][0])

    def take_unsent(self, wait: float = 0) -> Iterator[list[Waiting]]:
        """Remove the unsent spans, a few at a time. It raises `filelock.Timeout` if they are being sent."""
        while True:
            destinations = sorted(self.unsent_counts())
            if not destinations:
                return
            with ExitStack() as locks:
                for destination in destinations:
                    locks.enter_context(self.sending_lock(destination, wait))
                with self.file.writing() as db:
                    rows = db.execute(
                        "SELECT id, trace_id, data, group_concat(destination), is_mapped"
                        " FROM unsent JOIN spans ON id = span GROUP BY span ORDER BY span LIMIT 200"
                    ).fetchall()
                    db.executemany("DELETE FROM spans WHERE id = ?", [row[:1] for row in rows])
            yield [Waiting(trace, data, ids.split(","), is_mapped) for _, trace, data, ids, is_mapped in rows]

    def unsent_counts(self) -> dict[str, int]:
        return dict(self._rows("SELECT destination, count(*) FROM unsent GROUP BY destination"))

    def mark_sent(self, destination: str, ids: Sequence[int]) -> None:
        listed = ", ".join(f"{each:d}" for each in ids)  # An old SQLite takes only 999 parameters.
        with self.file.writing() as db:
            db.execute(f"DELETE FROM unsent WHERE destination = ? AND span IN ({listed})", (destination,))
            if not self.path:  # Nobody reads a store in memory, so sent spans can go.
                is_awaited = "EXISTS (SELECT 1 FROM unsent WHERE span = spans.id)"
                db.execute(f"DELETE FROM spans WHERE id IN ({listed}) AND NOT {is_awaited}")

    def reassign(self, old: str, new: str) -> None:
        with self.file.writing() as db:
            db.execute("UPDATE OR REPLACE unsent SET destination = ? WHERE destination = ?", (new, old))

    def note(self, note: Note, destination: str, seconds: float, wait: float = 2) -> None:
        with self.file.writing(wait) as db:
            db.execute(f"REPLACE INTO {note} VALUES (?, ?)", (destination, time.time() + seconds))

    def has_note(self, note: Note, destination: str) -> bool:
        query = f"SELECT 1 FROM {note} WHERE destination = ? AND until > ?"
        return bool(self._rows(query, destination, time.time()))

    def prune(self, max_bytes: float, max_age: float) -> int:
        """Delete the oldest traces until both limits hold. Returns how many unsent spans went.

        A trace goes whole, but for its pinned spans.
        """
        lost = 0
        position = 0
        while True:
            if self.size() > max_bytes:
                stored_before = math.inf
            else:
                stored_before = time.time() - max_age
            # The search ends at the first span that can go or is too young, so it is short as a rule.
            oldest = self._rows(
                "SELECT id, trace_id, stored_at FROM spans"
                f" WHERE id > ? AND (stored_at > ? OR NOT {_IS_PINNED}) ORDER BY id LIMIT 1",
                position,
                stored_before,
            )
            if not oldest:
                return lost
            position, trace_id, stored_at = oldest[0]
            if stored_at > stored_before:
                return lost
            can_go = f"FROM spans WHERE trace_id = ? AND NOT {_IS_PINNED}"
            with self.file.writing() as db:
                query = f"SELECT count(DISTINCT span) FROM unsent WHERE span IN (SELECT id {can_go})"
                lost += db.execute(query, (trace_id,)).fetchone()[0]
                db.execute(f"DELETE {can_go}", (trace_id,))

    def size(self) -> int:
        return self.file.size()

    def _rows(self, query: str, *values: object, wait: float = 5) -> list[Any]:
        with self.file.reading(wait) as db:
            return db.execute(query, values).fetchall()


def _insert(db: sqlite3.Connection, spans: Sequence[Waiting], *, is_collected: bool) -> dict[int, Waiting]:
    """Returns the spans by their new ids, which are consecutive within a transaction."""
    now = time.time()
    db.executemany(
        "INSERT INTO spans (trace_id, stored_at, data, is_mapped, is_collected) VALUES (?, ?, ?, ?, ?)",
        [(span.trace_id, now, span.data, span.is_mapped, is_collected) for span in spans],
    )
    (last,) = db.execute("SELECT last_insert_rowid()").fetchone()
    return dict(enumerate(spans, start=last - len(spans) + 1))
