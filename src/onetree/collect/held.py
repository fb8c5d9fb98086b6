"""`held.db`: the masked spans that wait for their ancestors, and what became of those that have left.

Format 1 (`PRAGMA user_version`). `parcels.py` describes a parcel's columns.

Spans move from here to `traces.db`, and no transaction spans two files. So their ledgers are written first,
as unconfirmed, with a witness: one of the moving rows, and how often `traces.db` had it before. Whatever
happens next, counting it again tells whether the move took place.
"""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from onetree.collect.parcels import Parcel
from onetree.collect.release import Ledger
from onetree.export.store_file import StoreFile

FILE_NAME = "held.db"
MAX_TRACE_WEIGHT = 48_000_000
"""A trace that outgrows this leaves in parts, each of which is then forgotten."""

_OF_A_TRACE = "trace BLOB NOT NULL REFERENCES traces ON DELETE CASCADE"
_FORMAT_1 = (
    # `last` and `oldest` are times of arrival. `oldest` and `due` are NULL while no span of the trace waits.
    "CREATE TABLE traces (id BLOB PRIMARY KEY, last REAL NOT NULL, oldest REAL, due REAL,"
    " weight INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE INDEX traces_by_time ON traces (due, last)",
    f"CREATE TABLE parcels (id INTEGER PRIMARY KEY, {_OF_A_TRACE}, origin BLOB NOT NULL,"
    " mark INTEGER NOT NULL, lines BLOB NOT NULL, bodies BLOB NOT NULL, weight INTEGER NOT NULL,"
    " arrived REAL NOT NULL)",
    "CREATE INDEX parcels_by_trace ON parcels (trace)",
    f"CREATE TABLE ledgers (id INTEGER PRIMARY KEY, {_OF_A_TRACE}, decided BLOB NOT NULL,"
    " sent TEXT NOT NULL)",
    "CREATE INDEX ledgers_by_trace ON ledgers (trace)",
    # The ledgers after `confirmed` are unconfirmed.
    "CREATE TABLE witness (trace TEXT NOT NULL, data BLOB NOT NULL, count INTEGER NOT NULL,"
    " confirmed INTEGER NOT NULL)",
)


class Witness(NamedTuple):
    trace_id: str
    data: bytes
    times_stored: int


class Outcome(NamedTuple):
    """What is left to note of a trace once its spans have moved."""

    trace_id: bytes
    oldest: float | None
    to_forget: Sequence[Parcel]


class Held:
    def __init__(self, home: Path, *, quiet: float, wait: float, now: float) -> None:
        self.path, self._quiet, self._wait, self._opened = home / FILE_NAME, quiet, wait, now
        self._file = StoreFile(self.path, [_FORMAT_1])
        with self._file.reading() as db:
            db.execute("PRAGMA synchronous = FULL")
        # Nothing could arrive while no collector ran, so every wait starts again.
        with self._file.writing() as db:
            db.execute(
                "UPDATE traces SET last = ?1, oldest = ?1, due = ?2 WHERE due NOT NULL", (now, now + quiet)
            )

    def close(self) -> None:
        self._file.close()

    def is_deleted(self) -> bool:
        return self._file.is_deleted()

    def add(self, parcels: Sequence[Parcel], now: float) -> None:
        with self._file.writing() as db:
            db.executemany(
                "INSERT INTO traces VALUES (?1, ?2, ?2, ?2 + ?4, ?3) ON CONFLICT (id) DO UPDATE"
                " SET last = ?2, oldest = coalesce(oldest, ?2), weight = weight + ?3,"
                " due = CASE WHEN weight + ?3 > ?6 THEN ?2 ELSE min(?2 + ?4, coalesce(oldest, ?2) + ?5) END",
                [(p.trace_id, now, p.weight, self._quiet, self._wait, MAX_TRACE_WEIGHT) for p in parcels],
            )
            db.executemany(
                "INSERT INTO parcels VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
                [(*parcel[:-1], now) for parcel in parcels],
            )

    def due(self, now: float, limit: int) -> list[tuple[bytes, bool]]:
        """The traces to look at, each with whether it has fallen quiet."""
        with self._file.reading() as db:
            query = "SELECT id, last + ? <= ?2 FROM traces WHERE due <= ?2 ORDER BY due LIMIT ?3"
            return db.execute(query, (self._quiet, now, limit)).fetchall()

    def end_quiet_times(self, now: float) -> None:
        """Treat every trace as quiet, since no more spans will be taken."""
        with self._file.writing() as db:
            db.execute("UPDATE traces SET last = ?, due = ? WHERE due NOT NULL", (now - self._quiet - 1, now))

    def parcels(self, trace_id: bytes) -> list[Parcel]:
        """The oldest ones, up to the first that takes their weight over `MAX_TRACE_WEIGHT`."""
        found, weight = [], 0
        with self._file.reading() as db:
            rows = db.execute(
                "SELECT trace, origin, mark, lines, bodies, weight, max(arrived, ?) FROM parcels"
                " WHERE trace = ? ORDER BY id",
                (self._opened, trace_id),
            )
            while weight <= MAX_TRACE_WEIGHT and (row := rows.fetchone()):
                found.append(parcel := Parcel(*row))
                weight += parcel.weight
            rows.close()
        return found

    def ledger(self, trace_id: bytes) -> Ledger:
        ledger = Ledger()
        with self._file.reading() as db:
            for ids, sent in db.execute("SELECT decided, sent FROM ledgers WHERE trace = ?", (trace_id,)):
                ledger.decided.update(ids[start : start + 8] for start in range(0, len(ids), 8))
                ledger.sent |= json.loads(sent)
        return ledger

    def begin_move(self, news: Iterable[tuple[bytes, Ledger]], witness: Witness | None) -> None:
        with self._file.writing() as db:
            if witness:
                db.execute("INSERT INTO witness SELECT ?, ?, ?, coalesce(max(id), 0) FROM ledgers", witness)
            db.executemany(
                "INSERT INTO ledgers VALUES (NULL, ?, ?, ?)",
                [(trace_id, b"".join(ledger.decided), json.dumps(ledger.sent)) for trace_id, ledger in news],
            )

    def witness(self) -> Witness | None:
        """There is one if a move was begun and not ended."""
        with self._file.reading() as db:
            return next(
                map(Witness._make, db.execute("SELECT trace, data, count FROM witness").fetchall()), None
            )

    def undo_move(self) -> None:
        with self._file.writing() as db:
            db.execute("DELETE FROM ledgers WHERE id > (SELECT confirmed FROM witness)")
            db.execute("DELETE FROM witness")

    def end_move(self, outcomes: Iterable[Outcome], now: float) -> None:
        with self._file.writing() as db:
            db.execute("DELETE FROM witness")
            for trace_id, oldest, to_forget in outcomes:
                if not to_forget:
                    # A trace that was not quiet yet is looked at again as soon as it is.
                    db.execute(
                        "UPDATE traces SET oldest = ?2, due = CASE WHEN last + ?4 > ?5"
                        " THEN min(last + ?4, ?2 + ?3) ELSE ?2 + ?3 END WHERE id = ?1",
                        (trace_id, oldest, self._wait, self._quiet, now),
                    )
                    continue
                weight = sum(parcel.weight for parcel in to_forget)
                db.execute("UPDATE traces SET weight = weight - ? WHERE id = ?", (weight, trace_id))
                db.execute(
                    "DELETE FROM parcels WHERE id IN"
                    " (SELECT id FROM parcels WHERE trace = ? ORDER BY id LIMIT ?)",
                    (trace_id, len(to_forget)),
                )
                db.execute(
                    "DELETE FROM ledgers WHERE id IN"
                    " (SELECT id FROM ledgers WHERE trace = ? ORDER BY id DESC LIMIT -1 OFFSET 3)",
                    (trace_id,),
                )

    def forget(self, before: float, max_bytes: float) -> None:
        """Delete the traces in which nothing waits, oldest first: up to that time, and down to that size."""
        oldest = "SELECT id FROM traces WHERE due IS NULL AND last < ? ORDER BY last LIMIT 20"
        while True:
            until = before if self._file.size() <= max_bytes else float("inf")
            with self._file.writing() as db:
                if not db.execute(f"DELETE FROM traces WHERE id IN ({oldest})", (until,)).rowcount:
                    return

    def size(self) -> int:
        return self._file.size()

    def count_open(self) -> int:
        with self._file.reading() as db:
            return int(db.execute("SELECT count(*) FROM traces WHERE due NOT NULL").fetchone()[0])
