"""What all stores share when somebody is forgotten: who that is, and how deleted text leaves a file."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

LOCK_TIMEOUT = 30


class _HasLabels(Protocol):
    @property
    def user(self) -> str: ...

    @property
    def session(self) -> str: ...


class Subject(NamedTuple):
    """Whom to forget."""

    kind: Literal["user", "session"]
    ids: tuple[str, ...]
    """The id as it was given, and its pseudonym if it has one."""

    def label_of(self, span: _HasLabels) -> str:
        if self.kind == "user":
            return span.user
        return span.session


def rewrite(file: Path) -> None:
    """SQLite leaves deleted text in free pages and in its log. This makes the file anew, with no log."""
    with closing(sqlite3.connect(file, timeout=LOCK_TIMEOUT, isolation_level=None)) as db:
        db.execute("VACUUM")
        is_busy, *_ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if is_busy:
        raise sqlite3.OperationalError("another process keeps reading it")
