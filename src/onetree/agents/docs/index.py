"""Finds passages by the words of a question. SQLite's FTS5 says which passages have a word, in any form."""

import hashlib
import json
import math
import os
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

from onetree.agents.docs import words
from onetree.agents.docs.passages import KEYWORDS_FILE, LIBRARIES, Passage, read_library

FORMAT = 3
"""Part of the file's name, so a change builds a new index."""
_PLACES = {"text": 1, "summary": 2, "label": 4}
"""What a word counts for, by the best place in which a passage has it. A label is the name and keywords."""
_MIN_COVERAGE = 0.3
_PIECE_LENGTH = 900
_IDENTIFIER = re.compile(r"\w*(?:[a-z][A-Z]|[A-Z]{2}[a-z]{2}|_)\w*", re.ASCII)
# A sentence in quotes is an example's prompt, such as "What is the capital of France?", and not a topic.
_QUOTED = re.compile(r"""(?<![\w"'])(["'])(?=\w)(?:(?!\1).)* (?:(?!\1).)*\1""")


class Index:
    def __init__(self, library: str, home: Path) -> None:
        """Open the index of the installed versions, building it the first time."""
        versions = repr([FORMAT, KEYWORDS_FILE.read_bytes(), *(version(name) for name in LIBRARIES[library])])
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
        """The best passages. Those that miss most of the question are left out."""
        terms = words.terms(" ".join(map(self._respell, words.terms(question))))
        is_named = any(words.mentions(question, name) for name in words.FRAMEWORKS)
        if not terms or not (is_named or any(map(self._is_topic, terms))):
            return []
        scores = self._scores(terms)
        rows = self._db.execute(
            "SELECT rowid, package, source, shown, keywords, weight FROM passages"
            " WHERE rowid IN (SELECT value FROM json_each(?))",
            (json.dumps([*scores]),),
        )
        passages = {row_id: Passage(*fields) for row_id, *fields in rows}
        identifiers = set(_IDENTIFIER.findall(question[:2000]))
        wants_langgraph = words.mentions(question, "langgraph")

        def rank(row_id: int) -> tuple[float, ...]:
            """A name that is spelled out comes first. All after the score only breaks ties."""
            passage = passages[row_id]
            name = passage.source.rpartition(".")[2]
            return (
                name in identifiers,
                scores[row_id] * passage.weight,
                passage.package.startswith("langgraph") == wants_langgraph,
                -len(words.split_identifiers(name).split()),
                len(passage.text),
            )

        best = [passages[row_id] for row_id in sorted(passages, key=rank, reverse=True)[:limit]]
        return [passage._replace(text=_excerpt(passage.text, terms)) for passage in best]

    def _scores(self, terms: list[str]) -> dict[int, float]:
        """For each passage that has enough of the terms, their sum. A rare term counts for more."""
        scores = defaultdict[int, float](float)
        covered = defaultdict[int, float](float)
        total = 0.0
        for term in terms:
            worths = {}
            for place, worth in _PLACES.items():
                worths.update(dict.fromkeys(self._matching(f'{place}: "{term}"'), worth))
            rarity = math.log(1 + self._size / (len(worths) + 5))
            total += rarity
            for row_id, worth in worths.items():
                scores[row_id] += rarity * worth
                covered[row_id] += rarity
        return {row_id: score for row_id, score in scores.items() if covered[row_id] >= _MIN_COVERAGE * total}

    def _matching(self, query: str) -> list[int]:
        return [row[0] for row in self._db.execute("SELECT rowid FROM passages(?)", (query,))]

    def _is_topic(self, term: str) -> bool:
        """A word that names nothing and is seldom used, such as "joke", is there only by chance."""
        return bool(self._matching(f'label: "{term}"')) or len(self._matching(f'"{term}"')) >= 10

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

    def _count(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM passages").fetchone()[0])

    def _build(self, library: str) -> None:
        self._db.execute(
            "CREATE VIRTUAL TABLE passages USING fts5(label, summary, text, package UNINDEXED,"
            " source UNINDEXED, shown UNINDEXED, keywords UNINDEXED, weight UNINDEXED, tokenize = porter)"
        )
        self._db.execute("CREATE TABLE vocabulary (word TEXT PRIMARY KEY, uses INTEGER)")
        uses = Counter[str]()
        with self._db:
            for passage in read_library(library):
                name = words.split_identifiers(passage.source.rpartition(".")[2])
                text = words.split_identifiers(_QUOTED.sub("", passage.text))
                summary = text.partition("\n\n")[0][:300]
                searched = (f"{name} {passage.keywords}", summary, text)
                self._db.execute(
                    "INSERT INTO passages VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (*searched, *passage)
                )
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


def _excerpt(text: str, terms: list[str]) -> str:
    """The start of a text, and the later piece that has most of the terms that the start lacks."""
    start, *later = _pieces(text)
    lacking = [term for term in terms if term not in start.lower()]

    def found_in(piece: str) -> int:
        return sum(term in piece.lower() for term in lacking)

    best = max(later, key=found_in, default="")
    if not found_in(best):
        return start
    if best == later[0]:
        return f"{start}\n\n{best}"
    return f"{start}\n\n…\n\n{best}"


def _pieces(text: str) -> Iterator[str]:
    """Cut at blank lines, but never inside a code block or after a colon."""
    piece = ""
    for paragraph in text.split("\n\n"):
        is_open = piece.count("```") % 2 or piece.endswith(":\n\n")
        if len(piece) > 200 and len(piece) + len(paragraph) > _PIECE_LENGTH and not is_open:
            yield piece.strip("\n")
            piece = ""
        piece += paragraph + "\n\n"
    yield piece.strip("\n")
