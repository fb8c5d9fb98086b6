"""`held.db`: the masked spans that wait for their ancestors, and the ids of those that have left.

Format 2 (`PRAGMA user_version`). `groups.py` describes a group's columns. All rows of a trace go with its row
in `traces`, and nothing of it is kept in memory, so another process may delete a trace at any time.
"""

import math
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from pydantic_core import from_json, to_json

from onetree.collect import format_1
from onetree.collect.groups import Body, Group
from onetree.export.store_file import StoreFile

FILE_NAME = "held.db"

_FORMAT_2 = (
    "ALTER TABLE traces RENAME TO traces_1",
    # `first` and `last` are when the waiting spans arrived, and `due` is when to look at them. `first` and
    # `due` are NULL while none waits. `looks` counts how often the trace was read since its root came.
    "CREATE TABLE traces (id BLOB PRIMARY KEY, first REAL, last REAL NOT NULL, due REAL,"
    " looks INTEGER NOT NULL DEFAULT 0) WITHOUT ROWID",
    "CREATE INDEX traces_by_due ON traces (due, last)",
    "CREATE TABLE groups (id INTEGER PRIMARY KEY, trace_id BLOB NOT NULL REFERENCES traces ON DELETE CASCADE,"
    " members BLOB NOT NULL, siblings BLOB NOT NULL, trace_flags INTEGER NOT NULL,"
    " source TEXT NOT NULL, is_noise INTEGER NOT NULL, is_marked INTEGER NOT NULL,"
    " is_content_off INTEGER NOT NULL, session TEXT NOT NULL, user TEXT NOT NULL,"
    " is_waiting INTEGER NOT NULL)",
    "CREATE INDEX groups_by_trace ON groups (trace_id)",
    # A group loses its body once all its spans are in `traces.db`.
    "CREATE TABLE bodies (id INTEGER PRIMARY KEY REFERENCES groups ON DELETE CASCADE,"
    " origin BLOB NOT NULL, fields BLOB NOT NULL)",
)
_COLUMNS = Group._fields[: Group._fields.index("id")]
_INSERT_GROUP = f"INSERT INTO groups VALUES (NULL{', ?' * len(_COLUMNS)})"
_SELECT_GROUPS = (
    f"SELECT {', '.join(_COLUMNS)}, id, coalesce(length(origin) + length(fields), 0)"
    " FROM groups LEFT JOIN bodies USING (id) WHERE trace_id = ? ORDER BY id"
)
_PROMPT_LOOKS = 10
"""After so many looks at a trace, each look doubles the time for which it must be quiet. A long run with many
pauses is thus read a few times, and not after every pause."""
_LOCK_TIMEOUT = 60


class Waits(NamedTuple):
    """In seconds."""

    quiet: float
    """A trace that has had no span for so long leaves if it is whole."""
    idle: float
    """A trace that has had no span for so long leaves anyway."""
    longest: float
    """And so does one in which a span has waited for so long."""


class Outcome(NamedTuple):
    """What came of a look at a trace."""

    trace_id: bytes
    decided_up_to: int | None = None
    """The spans of the groups up to this one were sent or dropped. None if the trace waits on."""
    stored: Collection[int] = ()
    """The groups whose spans are all in `traces.db` now."""
    has_more: bool = False
    """Whether more spans can leave at once."""


class Held:
    def __init__(self, home: Path) -> None:
        self.path = home / FILE_NAME
        self.file = StoreFile(self.path, [format_1.TABLES, _FORMAT_2])
        with self.file.reading() as db:
            db.execute("PRAGMA synchronous = FULL")
            # A span may be held with its content before its caller's span says that content is off.
            db.execute("PRAGMA secure_delete = ON")
        with self.releasing():
            for trace in format_1.traces(self.file, home):
                self._adopt(trace)

    def close(self) -> None:
        self.file.close()

    def releasing(self) -> AbstractContextManager[None]:
        """Held while spans move to `traces.db`, so that no trace is deleted halfway."""
        return self.file.named_lock("release", _LOCK_TIMEOUT)

    def add(self, groups: Sequence[tuple[Group, Body]], now: float, waits: Waits) -> None:
        trace_ids = {group.trace_id for group, _ in groups}
        with_root = {group.trace_id for group, _ in groups if group.has_root}
        values = {"now": now, "prompt": _PROMPT_LOOKS, **waits._asdict()}
        with self.file.writing() as db:
            for trace_id in trace_ids:
                db.execute(
                    "INSERT INTO traces (id, first, last) VALUES (?1, ?2, ?2) ON CONFLICT (id) DO UPDATE"
                    " SET first = coalesce(first, ?2), last = ?2, looks = CASE WHEN ?3 THEN 0 ELSE looks END",
                    (trace_id, now, trace_id in with_root),
                )
                db.execute(
                    "UPDATE traces SET due = min(:now + :quiet * (1 << max(looks - :prompt, 0)),"
                    " :now + :idle, first + :longest) WHERE id = :id",
                    values | {"id": trace_id},
                )
            for group, body in groups:
                _insert(db, group, body)

    def due(self, now: float, waits: Waits, limit: int) -> list[tuple[bytes, bool]]:
        """The traces to look at, each with whether it has waited long enough to leave as it is."""
        with self.file.reading() as db:
            return db.execute(
                "SELECT id, min(last + :idle, first + :longest) <= :now FROM traces"
                " WHERE due <= :now ORDER BY due LIMIT :limit",
                {"now": now, "limit": limit, **waits._asdict()},
            ).fetchall()

    def groups(self, trace_id: bytes) -> list[Group]:
        """In the order of their arrival."""
        with self.file.reading() as db:
            rows = db.execute(_SELECT_GROUPS, (trace_id,)).fetchall()
        return [Group(trace_id, members, from_json(siblings), *rest) for _, members, siblings, *rest in rows]

    def bodies(self, group_ids: Iterable[int]) -> Iterator[Body]:
        with self.file.reading() as db:
            for group_id in group_ids:
                row = db.execute("SELECT origin, fields FROM bodies WHERE id = ?", (group_id,)).fetchone()
                yield Body._make(row)

    def note(self, outcomes: Iterable[Outcome], waits: Waits) -> None:
        with self.file.writing() as db:
            for trace_id, decided_up_to, stored, has_more in outcomes:
                db.execute(
                    "UPDATE groups SET is_waiting = 0 WHERE trace_id = ? AND id <= ? AND is_waiting",
                    (trace_id, decided_up_to),
                )
                db.executemany("DELETE FROM bodies WHERE id = ?", [(each,) for each in stored])
                if has_more:
                    continue
                if decided_up_to is not None:
                    schedule = "first = NULL, due = NULL"
                else:
                    schedule = "due = min(last + :idle, first + :longest)"
                # The count has a limit, because SQLite's integers do.
                db.execute(
                    f"UPDATE traces SET {schedule}, looks = min(looks + 1, 50) WHERE id = :id",
                    {"id": trace_id, **waits._asdict()},
                )

    def restart_waits(self, now: float, waits: Waits) -> None:
        """For a collector that starts. Nothing could arrive while none ran."""
        with self.file.writing() as db:
            query = "UPDATE traces SET first = ?1, last = ?1, due = ?1 + ?2 WHERE due NOT NULL"
            db.execute(query, (now, waits.quiet))

    def make_all_due(self, now: float) -> None:
        with self.file.writing() as db:
            db.execute("UPDATE traces SET due = ? WHERE due NOT NULL", (now,))

    def give_up_oldest(self, before: float, limit: int) -> None:
        """End the wait of some of the traces that have waited since before that time."""
        oldest = "SELECT id FROM traces WHERE due NOT NULL AND first < ? ORDER BY first LIMIT ?"
        with self.file.writing() as db:
            db.execute(f"UPDATE traces SET first = -1e9, due = 0 WHERE id IN ({oldest})", (before, limit))

    def prune(self, before: float, max_bytes: float) -> None:
        """Delete the traces in which nothing waits, oldest first: up to that time, and down to that size."""
        oldest = "SELECT id FROM traces WHERE due IS NULL AND last < ? ORDER BY last LIMIT 20"
        while True:
            until = before
            if self.file.size() > max_bytes:
                until = math.inf
            with self.file.writing() as db:
                if not db.execute(f"DELETE FROM traces WHERE id IN ({oldest})", (until,)).rowcount:
                    return

    def count_open(self) -> int:
        with self.file.reading() as db:
            return int(db.execute("SELECT count(*) FROM traces WHERE due NOT NULL").fetchone()[0])

    def _adopt(self, trace: format_1.Trace) -> None:
        """One transaction moves one trace, so a migration that is cut short goes on at the next start."""
        due = None
        if any(group.is_waiting for group, _ in trace.groups):
            due = trace.last
        with self.file.writing() as db:
            db.execute("INSERT INTO traces VALUES (?, ?, ?, ?, 0)", (trace.id, due, trace.last, due))
            for group, body in trace.groups:
                _insert(db, group, body)
            db.execute("DELETE FROM traces_1 WHERE id = ?", (trace.id,))


def _insert(db: sqlite3.Connection, group: Group, body: Body | None) -> None:
    trace_id, members, siblings, *rest = group[: len(_COLUMNS)]
    added = db.execute(_INSERT_GROUP, (trace_id, members, to_json(siblings), *rest))
    if body:
        db.execute("INSERT INTO bodies VALUES (?, ?, ?)", (added.lastrowid, *body))
