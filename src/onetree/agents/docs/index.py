"""Full-text search over passages, in SQLite FTS5."""

import hashlib
import math
import os
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

from onetree.agents.docs import words
from onetree.agents.docs.passages import LIBRARIES, Passage, read_library

FORMAT = 1
"""Part of the file's name, so a change builds a new index."""
_MIN_COVERAGE = 0.45


class Index:
    def __init__(self, library: str, home: Path) -> None:
        """Open the index of the installed versions, building it the first time."""
        versions = repr([FORMAT, *(version(name) for name in LIBRARIES[library])])
        path = home / "indexes" / f"{library}-{hashlib.sha256(versions.encode()).hexdigest()[:12]}.db"
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        try:
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as saved:
                saved.backup(self._db)
            self._size = self._count()
        except sqlite3.Error:
            self._build(library)
            self._size = self._count()
            # If the disk is read-only, the index is built anew at every start.
            with suppress(OSError, sqlite3.Error):
                self._save(path)

    def search(self, question: str, limit: int = 3) -> list[Passage]:
        """The best passages, each from another source. Those that miss most of the question are left out."""
        queries = [
            " OR ".join(f'"{word}"' for word in words.spellings(term)) for term in words.terms(question)
        ]
        if not queries:
            return []
        coverage = self._coverage(queries)
        rows = self._db.execute(
            "SELECT rowid, -bm25(passages, 5, 2, 1), package, source, text, weight FROM passages"
            " WHERE passages MATCH ? ORDER BY 2 DESC LIMIT 500",
            (" OR ".join(queries),),
        ).fetchall()
        asked = {word.rstrip("s") for term in words.terms(question) for word in words.spellings(term)}
        rows.sort(
            key=lambda row: row[1] * row[5] * coverage[row[0]] ** 0.5 * _naming(row[3], asked), reverse=True
        )
        best: dict[str, Passage] = {}
        for row in rows:
            if coverage[row[0]] >= _MIN_COVERAGE:
                best.setdefault(row[3], Passage(*row[2:]))
        return list(best.values())[:limit]

    def _coverage(self, queries: list[str]) -> dict[int, float]:
        """For each passage, the share of the question that it has. Rare terms count for more."""
        shares: Counter[int] = Counter()
        total = 0.0
        for query in queries:
            ids = [row[0] for row in self._db.execute("SELECT rowid FROM passages(?)", (query,))]
            rarity = round(100 * math.log(1 + self._size / (len(ids) + 10)))
            shares.update(dict.fromkeys(ids, rarity))
            total += rarity
        return {row_id: share / total for row_id, share in shares.items()}

    def _count(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM passages").fetchone()[0])

    def _build(self, library: str) -> None:
        self._db.execute(
            "CREATE VIRTUAL TABLE passages USING fts5(name, path, text,"
            " package UNINDEXED, source UNINDEXED, weight UNINDEXED, tokenize = porter)"
        )
        with self._db:
            for passage in read_library(library):
                path, _, name = passage.source.removesuffix(".__init__").rpartition(".")
                searched = words.split_identifiers(name), words.split_identifiers(path), passage.text
                self._db.execute(
                    "INSERT INTO passages VALUES (?, ?, ?, ?, ?, ?)",
                    (*searched, passage.package, passage.source, passage.weight),
                )

    def _save(self, path: Path) -> None:
        path.parents[1].mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}.tmp")
        try:
            with closing(sqlite3.connect(draft)) as saved:
                self._db.backup(saved)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _naming(source: str, asked: set[str]) -> float:
    """Up to double for a passage whose own name is in the question, as `tool` is in "custom tool"."""
    name = words.split_identifiers(source.removesuffix(".__init__").rpartition(".")[2]).lower().split()
    return 1 + (sum(word.rstrip("s") in asked for word in name) / len(name)) ** 2
