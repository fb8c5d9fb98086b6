"""Full-text search over passages, in SQLite FTS5."""

import hashlib
import json
import math
import os
import re
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

from onetree.agents.docs import words
from onetree.agents.docs.passages import LIBRARIES, Passage, read_library

FORMAT = 2
"""Part of the file's name, so a change builds a new index."""
_MIN_COVERAGE = 0.45
_FULLY_NAMED = 2
"""What `_naming` gives when the question has every word of a passage's name."""
# A sentence in quotes is an example's prompt, such as "What is the capital of France?", and not a topic.
_QUOTED = re.compile(r"""(?<![\w"'])(["'])(?=\w)(?:(?!\1).)* (?:(?!\1).)*\1""")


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
        terms = words.terms(" ".join(map(self._respell, words.terms(question))))
        queries = [" OR ".join(f'"{word}"' for word in words.spellings(term)) for term in terms]
        is_named = any(words.mentions(question, name) for name in words.FRAMEWORKS)
        if not queries or not (is_named or any(map(self._is_topic, queries))):
            return []
        coverage = self._coverage(queries)
        rows = self._db.execute(
            "SELECT rowid, -bm25(passages, 5, 2, 1), package, source, shown, weight FROM passages"
            " WHERE passages MATCH ? ORDER BY 2 DESC LIMIT 500",
            (" OR ".join(queries),),
        ).fetchall()
        asked = {word.rstrip("s") for term in terms for word in words.spellings(term)}
        if words.mentions(question, "langgraph"):
            named = "langgraph "
        else:
            named = ""
        scored = []
        openings = dict[str, Passage]()
        for row_id, match, *fields in sorted(rows):  # By id, so the start of each source comes first.
            if coverage[row_id] >= _MIN_COVERAGE:
                passage = Passage(*fields)
                naming = _naming(passage.source, asked)
                score = match * passage.weight * coverage[row_id] ** 0.5 * naming
                if naming == _FULLY_NAMED:  # Whoever asks for a thing by name wants the start of its text.
                    passage = openings.setdefault(passage.source, passage)
                scored.append((score if passage.package.startswith(named) else score / 2, passage))
        best: dict[str, Passage] = {}
        for _, passage in sorted(scored, reverse=True):
            best.setdefault(passage.source, passage)
        return list(best.values())[:limit]

    def _matching(self, query: str) -> list[int]:
        return [row[0] for row in self._db.execute("SELECT rowid FROM passages(?)", (query,))]

    def _is_topic(self, query: str) -> bool:
        """A word that names nothing and is seldom used, such as "joke", is there only by chance."""
        return bool(self._matching(f"{{name path}}: ({query})")) or len(self._matching(query)) >= 10

    def _respell(self, term: str) -> str:
        """A word that no passage has is taken for a typo of the commonest word that is one slip away."""
        if self._matching(f'"{term}"'):
            return term
        found = self._db.execute(
            "SELECT word FROM vocabulary WHERE word IN (SELECT value FROM json_each(?)) ORDER BY uses DESC",
            (json.dumps([*words.near(term)]),),
        ).fetchone()
        if found:
            return str(found[0])
        return term

    def _coverage(self, queries: list[str]) -> dict[int, float]:
        """For each passage, the share of the question that it has. Rare terms count for more."""
        shares: Counter[int] = Counter()
        total = 0.0
        for query in queries:
            ids = self._matching(query)
            rarity = round(100 * math.log(1 + self._size / (len(ids) + 10)))
            shares.update(dict.fromkeys(ids, rarity))
            total += rarity
        return {row_id: share / total for row_id, share in shares.items()}

    def _count(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM passages").fetchone()[0])

    def _build(self, library: str) -> None:
        self._db.execute(
            "CREATE VIRTUAL TABLE passages USING fts5(name, path, text,"
            " package UNINDEXED, source UNINDEXED, shown UNINDEXED, weight UNINDEXED, tokenize = porter)"
        )
        self._db.execute("CREATE TABLE vocabulary (word TEXT PRIMARY KEY, uses INTEGER)")
        uses = Counter[str]()
        with self._db:
            for passage in read_library(library):
                path, _, name = passage.source.removesuffix(".__init__").rpartition(".")
                searched = *map(words.split_identifiers, (name, path)), _QUOTED.sub("", passage.text)
                self._db.execute("INSERT INTO passages VALUES (?, ?, ?, ?, ?, ?, ?)", (*searched, *passage))
                uses.update(re.findall("[a-z]+", " ".join(searched).lower()))
            self._db.executemany("INSERT INTO vocabulary VALUES (?, ?)", uses.items())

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
