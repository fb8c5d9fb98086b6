"""Finds stored traces by what happened in them.

A table in `traces.db` has one summary for each trace. Only this module reads or writes it, so agents pay
nothing for it, and a release that does not know it opens the store as before. It is all derived from the
spans: a row goes when its trace is pruned, and is made again when its trace gets another span. If its
columns ever change, the number in its name goes up.

A row is made in two steps. Noting that a trace is new or has grown is quick, and leaves `state` NULL.
Summarising means reading the spans, and is done first for the traces that a search passes.
"""

import sqlite3
import unicodedata
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import NamedTuple

from onetree.analysis import summary
from onetree.analysis.cost import cost_of
from onetree.analysis.spans import from_otlp
from onetree.analysis.tree import Tree, agent_name
from onetree.export.otlp_values import encodable
from onetree.tracing import keys
from onetree.tracing.hops.wire import CARD_METHOD

_SPANS_AT_ONCE, _TRACES_AT_ONCE = 10_000, 200
"""These keep each transaction short, since agents wait for it to store their spans."""
_QUESTION_LENGTH = 2000


class Summary(NamedTuple):
    trace_id: str
    state: str
    start: int
    seconds: float
    session: str
    user: str
    raw: bool
    tokens: int
    dollars: float | None
    unpriced_calls: int
    agents: str
    """One name on each line."""
    name: str
    question: str


_COLUMNS = ", ".join(Summary._fields)
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS summaries_1 (
    last_span INTEGER PRIMARY KEY REFERENCES spans ON DELETE CASCADE,
    {_COLUMNS}, agent_words, words, UNIQUE (trace_id));
CREATE INDEX IF NOT EXISTS summaries_1_pending ON summaries_1 (last_span) WHERE state IS NULL;
"""
_MATCHES = """(?1 IS NULL OR start >= ?1) AND (?2 IS NULL OR state = ?2) AND (?3 IS NULL OR session = ?3)
    AND (?4 IS NULL OR user = ?4) AND (?5 IS NULL OR instr(agent_words, char(10) || fold(?5) || char(10)))
    AND (?6 IS NULL OR seconds > ?6) AND (?7 IS NULL OR instr(words, fold(?7)))"""


@dataclass
class Wanted:
    """What a trace must be like. The fields are in the order of the parameters of `_MATCHES`."""

    since: int | None = None
    """In nanoseconds since 1970."""
    state: str | None = None
    session: str | None = None
    user: str | None = None
    agent: str | None = None
    slower_than: float | None = None
    text: str | None = None


class Index:
    def __init__(self, store_path: Path) -> None:
        self._db = sqlite3.connect(store_path, timeout=10)
        self._db.create_function("fold", 1, _folded, deterministic=True)
        self._db.executescript(f"PRAGMA synchronous = NORMAL; {_SCHEMA}")
        self._note_new_spans()

    def close(self) -> None:
        self._db.close()

    def find(self, wanted: Wanted, limit: int) -> Iterator[Summary | int]:
        """The latest traces that match. A number says that so many were summarised on the way."""
        query = (
            f"SELECT last_span, {_COLUMNS} FROM summaries_1"
            f" WHERE last_span <= ?8 AND (state IS NULL OR {_MATCHES}) ORDER BY last_span DESC LIMIT ?9"
        )
        values = [encodable(value) if isinstance(value, str) else value for value in astuple(wanted)]
        position = 2**63 - 1
        while limit:
            asked = min(limit, 10_000)
            rows = self._db.execute(query, (*values, position, asked)).fetchall()
            for last_span, *fields in rows:
                if (found := Summary(*fields)).state is None:
                    yield self.summarise(last_span)
                    break
                position, limit = last_span - 1, limit - 1
                yield found
            else:
                if len(rows) < asked:
                    return

    def pending(self) -> int:
        """How many traces wait for their summary."""
        return int(self._db.execute("SELECT count(*) FROM summaries_1 WHERE state IS NULL").fetchone()[0])

    def summarise(self, up_to_span: int = 2**63 - 1) -> int:
        """Summarise the latest few of the traces that wait, and say how many that were."""
        waiting = self._db.execute(
            "SELECT last_span, trace_id FROM summaries_1 WHERE state IS NULL AND last_span <= ?"
            " ORDER BY last_span DESC LIMIT ?",
            (up_to_span, _TRACES_AT_ONCE),
        ).fetchall()
        rows, gone = [], []
        for last_span, trace_id in waiting:
            stored = self._db.execute("SELECT data FROM spans WHERE trace_id = ? ORDER BY id", (trace_id,))
            if (tree := Tree(from_otlp(b"".join(data for (data,) in stored)))).spans:
                rows.append((*_row(tree)[1:], last_span))
            else:
                gone.append((last_span,))
        settings = ", ".join(f"{column} = ?" for column in (*Summary._fields[1:], "agent_words", "words"))
        with self._db:
            self._db.executemany(f"UPDATE summaries_1 SET {settings} WHERE last_span = ?", rows)
            self._db.executemany("DELETE FROM summaries_1 WHERE last_span = ?", gone)
        return len(waiting)

    def _note_new_spans(self) -> None:
        first, last = self._db.execute(
            "SELECT coalesce((SELECT max(last_span) + 1 FROM summaries_1), (SELECT min(id) FROM spans), 1),"
            " (SELECT coalesce(max(id), 0) FROM spans)"
        ).fetchone()
        for start in range(first, last + 1, _SPANS_AT_ONCE):
            with self._db:
                self._db.execute(
                    "REPLACE INTO summaries_1 (last_span, trace_id) SELECT max(id), trace_id"
                    " FROM spans NOT INDEXED WHERE id BETWEEN ? AND ? GROUP BY trace_id",
                    (start, start + _SPANS_AT_ONCE - 1),
                )


def _row(tree: Tree) -> tuple[object, ...]:
    spans, start = tree.downwards, tree.spans[0].start
    question, answer = summary.first_question(spans), summary.first_answer(spans)
    # An agent that was called counts even if it failed before it left a span of its own.
    called = (span for span in spans if span.attributes.get(keys.METHOD, CARD_METHOD) != CARD_METHOD)
    names = [tree.agents[run] for run in tree.agent_runs] + [agent_name(run) for run in tree.agent_runs]
    names += [str(span.attributes[keys.AGENT]) for span in called if keys.AGENT in span.attributes]
    agents = list(dict.fromkeys(" ".join(name.split()) for name in names))
    found = Summary(
        spans[0].trace_id,
        summary.state(tree),
        start,
        (max(span.end for span in spans) - start) / 1e9,
        next(filter(None, (span.session for span in spans)), ""),
        next(filter(None, (span.user for span in spans)), ""),
        keys.RAW in spans[0].attributes,
        tree.tokens,
        *cost_of(tree),
        "\n".join(agents),
        spans[0].name,
        encodable(question[:_QUESTION_LENGTH]),
    )
    agent_words = "".join(f"\n{_folded(name)}\n" for name in agents)
    return *found, agent_words, f"{_folded(question)}\n{_folded(answer)}"


def _folded(text: str | None) -> str | None:
    """Without the differences of case, of full and half width, and of spacing."""
    return text and " ".join(unicodedata.normalize("NFKC", encodable(text)).casefold().split())
