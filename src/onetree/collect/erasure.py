"""Finds and deletes a user's or a session's spans in `held.db` and `traces.db`.

One trace may lie in both, and only one part of it may say whose it is. So the two are always read together.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from onetree.collect.held import Held
from onetree.export.erasure import LOCK_TIMEOUT, Subject
from onetree.export.otlp import from_otlp
from onetree.export.store import Store
from onetree.tracing import keys
from onetree.tracing.policy import pseudonyms
from onetree.tracing.policy.redaction.plain import MASK


class _Labelled(NamedTuple):
    row: int
    id: str
    parent_id: str | None
    label: str
    """The span's user or its session, whichever the subject is."""


class SharedTrace(NamedTuple):
    own_spans: set[str]
    other_labels: set[str]


@dataclass
class Traces:
    whole: set[str] = field(default_factory=set)
    """The traces in which nobody else has a span."""
    shared: dict[str, SharedTrace] = field(default_factory=dict)
    places: set[Path | None] = field(default_factory=set)
    """The files that hold any of them."""


class Unnamed(NamedTuple):
    """How many stored traces do not show the real id of their user or their session."""

    unlabelled: int
    masked: int
    pseudonymous: int


class HeldSpans:
    def __init__(self, home: Path) -> None:
        self._held = Held(home)
        self.file = self._held.file

    def at_rest(self) -> AbstractContextManager[None]:
        """Meanwhile the collector moves no spans to `traces.db`."""
        return self._held.releasing()

    def candidates(self, subject: Subject) -> set[str]:
        query = f"SELECT DISTINCT trace_id FROM groups WHERE {subject.kind} = ?"
        with self.file.reading(LOCK_TIMEOUT) as db:
            return {trace_id.hex() for label in subject.ids for (trace_id,) in db.execute(query, [label])}

    def spans(self, trace_id: str, subject: Subject) -> list[_Labelled]:
        return [
            _Labelled(group.id, span.id, span.parent_id, subject.label_of(group))
            for group in self._held.groups(bytes.fromhex(trace_id))
            for span in group.spans()
        ]

    def delete_trace(self, trace_id: str) -> None:
        with self.file.writing(LOCK_TIMEOUT) as db:
            db.execute("DELETE FROM traces WHERE id = ?", [bytes.fromhex(trace_id)])

    def delete_rows(self, trace_id: str, rows: Collection[int]) -> None:
        with self.file.writing(LOCK_TIMEOUT) as db:
            db.executemany("DELETE FROM groups WHERE id = ?", [[row] for row in rows])
            db.execute(
                "DELETE FROM traces WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM groups WHERE trace_id = ?1)",
                [bytes.fromhex(trace_id)],
            )


class StoredSpans:
    """A span's place in the outbox, and its trace's summary, are deleted with it."""

    def __init__(self, home: Path) -> None:
        self.file = Store(home).file

    def at_rest(self) -> AbstractContextManager[None]:
        return nullcontext()

    def candidates(self, subject: Subject) -> set[str]:
        """A search of the bytes is quick, and finds too many."""
        query = "SELECT DISTINCT trace_id FROM spans WHERE instr(data, ?)"
        with self.file.reading(LOCK_TIMEOUT) as db:
            return {trace_id for label in subject.ids for (trace_id,) in db.execute(query, [label.encode()])}

    def spans(self, trace_id: str, subject: Subject) -> list[_Labelled]:
        with self.file.reading(LOCK_TIMEOUT) as db:
            rows = db.execute("SELECT id, data FROM spans WHERE trace_id = ?", [trace_id]).fetchall()
        return [
            _Labelled(row, span.id, span.parent_id, subject.label_of(span))
            for row, data in rows
            for span in from_otlp(data)
        ]

    def delete_trace(self, trace_id: str) -> None:
        with self.file.writing(LOCK_TIMEOUT) as db:
            db.execute("DELETE FROM spans WHERE trace_id = ?", [trace_id])

    def delete_rows(self, trace_id: str, rows: Collection[int]) -> None:
        with self.file.writing(LOCK_TIMEOUT) as db:
            db.executemany("DELETE FROM spans WHERE id = ?", [[row] for row in rows])
            # The summary may quote the subject. An empty one is made anew from the spans that are left.
            db.execute(
                "REPLACE INTO summaries (last_span, trace_id) SELECT max(id), trace_id FROM spans"
                " WHERE trace_id = ? AND id <= (SELECT max(last_span) FROM summaries) GROUP BY trace_id",
                [trace_id],
            )

    def count_unnamed(self, subject: Subject) -> Unnamed:
        key = {"user": keys.USER, "session": keys.SESSION}[subject.kind]
        some_pseudonym = _attribute(key, pseudonyms.PREFIX + "a" * pseudonyms.LENGTH)
        query = (
            "SELECT total(label = 0), total(mask > 0), total(pseudonym > 0) FROM"
            " (SELECT max(instr(data, ?)) AS label, max(instr(data, ?)) AS mask,"
            " max(instr(data, ?)) AS pseudonym FROM spans GROUP BY trace_id)"
        )
        wanted = [key.encode(), _attribute(key, MASK), some_pseudonym[: -pseudonyms.LENGTH]]
        with self.file.reading(LOCK_TIMEOUT) as db:
            return Unnamed(*map(int, db.execute(query, wanted).fetchone()))


Place = HeldSpans | StoredSpans


def find(places: Sequence[Place], subject: Subject) -> Traces:
    found = Traces()
    for trace_id in set[str]().union(*(place.candidates(subject) for place in places)):
        by_place = {place: place.spans(trace_id, subject) for place in places}
        spans = [span for part in by_place.values() for span in part]
        labels = {span.label for span in spans if span.label}
        if labels.isdisjoint(subject.ids):
            continue
        others = labels.difference(subject.ids)
        if others:
            found.shared[trace_id] = SharedTrace(_own_spans(spans, subject), others)
        else:
            found.whole.add(trace_id)
        found.places |= {place.file.path for place, part in by_place.items() if part}
    return found


def delete(places: Sequence[Place], subject: Subject) -> Traces:
    """It looks anew, since spans may have come or moved, and returns what it has deleted."""
    with ExitStack() as stack:
        for place in places:
            stack.enter_context(place.at_rest())
        found = find(places, subject)
        for place in places:
            for trace_id in found.whole:
                place.delete_trace(trace_id)
            for trace_id, shared in found.shared.items():
                spans = place.spans(trace_id, subject)
                place.delete_rows(trace_id, {span.row for span in spans if span.id in shared.own_spans})
    return found


def _own_spans(spans: Sequence[_Labelled], subject: Subject) -> set[str]:
    """The subject's spans, and those below them that name nobody, such as a model gateway's."""
    unlabelled = defaultdict(list)
    for span in spans:
        if not span.label:
            unlabelled[span.parent_id].append(span.id)
    own = set()
    waiting = [span.id for span in spans if span.label in subject.ids]
    while waiting:
        span_id = waiting.pop()
        own.add(span_id)
        waiting += unlabelled.pop(span_id, [])
    return own


def _attribute(key: str, text: str) -> bytes:
    """As it stands in a stored span."""
    return KeyValue(key=key, value=AnyValue(string_value=text)).SerializeToString()
