"""Finds a user's or a session's spans in `traces.db`, and removes deleted text from any SQLite file."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from onetree.export.otlp import from_otlp
from onetree.export.store import Store
from onetree.tracing import keys
from onetree.tracing.span import Span

_LOCK_TIMEOUT = 30


class Subject(NamedTuple):
    """Whom to forget."""

    kind: Literal["user", "session"]
    ids: tuple[str, ...]
    """The id as it was given, and its pseudonym if it has one."""

    def label_of(self, span: Span) -> str:
        if self.kind == "user":
            return span.user
        return span.session


@dataclass
class StoredSpans:
    whole_traces: list[str] = field(default_factory=list)
    """The traces in which nobody else has a span."""
    shared_traces: dict[str, list[int]] = field(default_factory=dict)
    """Of each other trace, the rows that are the subject's."""


def find_spans(store: Store, subject: Subject) -> StoredSpans:
    """A search of the bytes finds the candidates quickly. Only a span's own label decides."""
    candidates = set()
    with store.file.reading(_LOCK_TIMEOUT) as db:
        for label in subject.ids:
            query = "SELECT DISTINCT trace_id FROM spans WHERE instr(data, ?)"
            candidates |= {trace_id for (trace_id,) in db.execute(query, [label.encode()])}

    found = StoredSpans()
    for trace_id in sorted(candidates):
        with store.file.reading(_LOCK_TIMEOUT) as db:
            rows = db.execute("SELECT id, data FROM spans WHERE trace_id = ?", [trace_id]).fetchall()
        labels = {row: subject.label_of(span) for row, data in rows for span in from_otlp(data)}
        own = [row for row, label in labels.items() if label in subject.ids]
        has_others = any(label and label not in subject.ids for label in labels.values())
        if own and has_others:
            found.shared_traces[trace_id] = own
        elif own:
            found.whole_traces.append(trace_id)
    return found


def count_traces_without_user(store: Store) -> int:
    query = "SELECT count(*) FROM (SELECT 1 FROM spans GROUP BY trace_id HAVING max(instr(data, ?)) = 0)"
    with store.file.reading(_LOCK_TIMEOUT) as db:
        return int(db.execute(query, [keys.USER.encode()]).fetchone()[0])


def delete_spans(store: Store, found: StoredSpans) -> None:
    """A span's place in the outbox, and its trace's summary, go with it."""
    for trace_id in found.whole_traces:
        with store.file.writing(_LOCK_TIMEOUT) as db:
            db.execute("DELETE FROM spans WHERE trace_id = ?", [trace_id])
    for trace_id, rows in found.shared_traces.items():
        with store.file.writing(_LOCK_TIMEOUT) as db:
            db.executemany("DELETE FROM spans WHERE id = ?", [[row] for row in rows])
            # The summary may quote the subject. An empty one is made anew from the spans that are left.
            db.execute(
                "REPLACE INTO summaries (last_span, trace_id) SELECT max(id), trace_id FROM spans"
                " WHERE trace_id = ? AND id <= (SELECT max(last_span) FROM summaries) GROUP BY trace_id",
                [trace_id],
            )


def rewrite(file: Path) -> None:
    """SQLite leaves deleted text in free pages and in its log. This makes the file anew, with no log."""
    with closing(sqlite3.connect(file, timeout=_LOCK_TIMEOUT, isolation_level=None)) as db:
        db.execute("VACUUM")
        is_busy, *_ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if is_busy:
        raise sqlite3.OperationalError("another process keeps reading it")
