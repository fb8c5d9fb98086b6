"""Finds stored traces by what happened in them.

The table `summaries` in `traces.db` has one row for each trace. Only this module reads or writes it, so
agents pay nothing for it. It is all derived from the spans: a row goes when its trace is pruned, and is made
again when its trace gets another span.

A row is made in two steps. Noting that a trace is new or has grown is quick, and leaves `state` NULL.
Summarising means reading the spans, and is done first for the traces that a search passes.
"""

import sqlite3
import unicodedata
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from onetree.analysis import summary
from onetree.analysis.cost import cost_of
from onetree.analysis.deployment import environment_of, release_of
from onetree.analysis.sources import stored
from onetree.analysis.tree import Tree, agent_name
from onetree.export.store import Store
from onetree.tracing import keys
from onetree.tracing.a2a_wire.cards import CARD_METHOD
from onetree.tracing.content import encodable
from onetree.tracing.policy.pseudonyms import pseudonym

_SPANS_AT_ONCE = 10_000
_TRACES_AT_ONCE = 200
"""These keep each transaction short, since agents wait for it to store their spans."""
_QUESTION_LENGTH = 2000
_LOCK_TIMEOUT = 10


class Summary(NamedTuple):
    trace_id: str
    state: str
    start: int
    seconds: float
    session: str
    user: str
    raw: bool
    tokens: int
    incomplete_calls: int
    dollars: float | None
    unpriced_calls: int
    agents: str
    """One name on each line, as in the next two."""
    releases: str
    environments: str
    name: str
    question: str


_ROW = (*Summary._fields, "agent_words", "words")
_COLUMNS = ", ".join(Summary._fields)
_MATCHES = """(:since IS NULL OR start >= :since)
    AND (:state IS NULL OR state = :state)
    AND (:session IS NULL OR session IN (:session, :session_pseudonym))
    AND (:user IS NULL OR user IN (:user, :user_pseudonym))
    AND (:release IS NULL OR instr(char(10) || releases || char(10), char(10) || :release || char(10)))
    AND (:environment IS NULL
        OR instr(char(10) || environments || char(10), char(10) || :environment || char(10)))
    AND (:agent IS NULL OR instr(agent_words, char(10) || :agent || char(10)))
    AND (:slower_than IS NULL OR seconds > :slower_than)
    AND (:text IS NULL OR instr(words, :text))"""


@dataclass
class Wanted:
    """What a trace must be like."""

    since: int | None = None
    """In nanoseconds since 1970."""
    state: str | None = None
    session: str | None = None
    user: str | None = None
    agent: str | None = None
    slower_than: float | None = None
    text: str | None = None
    release: str | None = None
    environment: str | None = None

    def matches(self, tree: Tree) -> bool:
        """It asks the same question as a search of the index does."""
        if self == Wanted():
            return True
        row = dict(zip(_ROW, _row(tree), strict=True))
        columns = ", ".join(f":row_{name} AS {name}" for name in row)
        values = _values(self) | {f"row_{name}": value for name, value in row.items()}
        with closing(sqlite3.connect(":memory:")) as db:
            return bool(db.execute(f"SELECT 1 FROM (SELECT {columns}) WHERE {_MATCHES}", values).fetchall())


class TraceIndex:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._note_new_spans()

    def find(self, wanted: Wanted, limit: int) -> Iterator[Summary | int]:
        """The latest traces that match. A number says that so many were summarised on the way."""
        query = (
            f"SELECT last_span, {_COLUMNS} FROM summaries WHERE last_span <= :position"
            f" AND (state IS NULL OR {_MATCHES}) ORDER BY last_span DESC LIMIT :count"
        )
        values = _values(wanted)
        position = 2**63 - 1
        while limit:
            count = min(limit, 10_000)
            rows = self._rows(query, values | {"position": position, "count": count})
            for last_span, *fields in rows:
                found = Summary(*fields)
                if found.state is None:
                    yield self.summarise(last_span)
                    break
                position = last_span - 1
                limit -= 1
                yield found
            else:
                if len(rows) < count:
                    return

    def pending(self) -> int:
        """How many traces wait for their summary."""
        return int(self._rows("SELECT count(*) FROM summaries WHERE state IS NULL")[0][0])

    def summarise(self, up_to_span: int = 2**63 - 1) -> int:
        """Summarise the latest few of the traces that wait, and say how many that were."""
        waiting = self._rows(
            "SELECT last_span, trace_id FROM summaries WHERE state IS NULL AND last_span <= ?"
            " ORDER BY last_span DESC LIMIT ?",
            (up_to_span, _TRACES_AT_ONCE),
        )
        rows = []
        pruned = []
        for last_span, trace_id in waiting:
            tree = stored(self._store, trace_id)
            if tree.spans:
                rows.append((*_row(tree)[1:], last_span))
            else:
                pruned.append((last_span,))
        settings = ", ".join(f"{column} = ?" for column in _ROW[1:])
        with self._store.file.writing(_LOCK_TIMEOUT) as db:
            db.executemany(f"UPDATE summaries SET {settings} WHERE last_span = ?", rows)
            db.executemany("DELETE FROM summaries WHERE last_span = ?", pruned)
        return len(waiting)

    def _note_new_spans(self) -> None:
        [(first, last)] = self._rows(
            "SELECT coalesce((SELECT max(last_span) + 1 FROM summaries), (SELECT min(id) FROM spans), 1),"
            " (SELECT coalesce(max(id), 0) FROM spans)"
        )
        for start in range(first, last + 1, _SPANS_AT_ONCE):
            with self._store.file.writing(_LOCK_TIMEOUT) as db:
                db.execute(
                    "REPLACE INTO summaries (last_span, trace_id) SELECT max(id), trace_id"
                    " FROM spans NOT INDEXED WHERE id BETWEEN ? AND ? GROUP BY trace_id",
                    (start, start + _SPANS_AT_ONCE - 1),
                )

    def _rows(self, query: str, values: Any = ()) -> list[Any]:
        with self._store.file.reading(_LOCK_TIMEOUT) as db:
            return db.execute(query, values).fetchall()


def _values(wanted: Wanted) -> dict[str, Any]:
    """The parameters of `_MATCHES`."""
    values = asdict(wanted)
    for key, value in values.items():
        if isinstance(value, str):
            values[key] = encodable(value)
    return values | {
        "agent": _folded(wanted.agent),
        "text": _folded(wanted.text),
        "user_pseudonym": values["user"] and pseudonym(values["user"]),
        "session_pseudonym": values["session"] and pseudonym(values["session"]),
    }


def _row(tree: Tree) -> tuple[object, ...]:
    spans = tree.downwards
    start = tree.spans[0].start
    question = summary.first_question(spans)
    answer = summary.answer(tree)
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
        summary.first_session(spans),
        next(filter(None, (span.user for span in spans)), ""),
        keys.RAW in spans[0].attributes,
        tree.tokens,
        len(tree.incomplete),
        *cost_of(tree),
        "\n".join(agents),
        "\n".join(dict.fromkeys(filter(None, map(release_of, spans)))),
        "\n".join(dict.fromkeys(map(environment_of, spans))),
        spans[0].name,
        encodable(question[:_QUESTION_LENGTH]),
    )
    agent_words = "".join(f"\n{_folded(name)}\n" for name in agents)
    return *found, agent_words, f"{_folded(question)}\n{_folded(answer)}"


def _folded(text: str | None) -> str | None:
    """Without the differences of case, of full and half width, and of spacing."""
    return text and " ".join(unicodedata.normalize("NFKC", encodable(text)).casefold().split())
