"""Decides which of a trace's held spans leave now, and what they become.

A span's result depends on its ancestors (its parent, its session) and on what is inside it (its tokens), and
OTLP has no sign that a trace is complete. So a trace leaves at once when it has no gap and has fallen quiet.
If it does not come to that in time, each branch leaves when one of its spans has waited long enough.

Spans that have left cannot change. They are replayed with the later ones, whose parents and tokens are then
chosen to fit.
"""

from base64 import b64decode
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from pydantic_core import from_json

from onetree.analysis import cleaning
from onetree.analysis.formats import otlp_export
from onetree.analysis.spans import Span
from onetree.analysis.tree import Tree
from onetree.collect.parcels import FOREIGN, LINE, NO_PARENT, RAW, HeldSpan, Parcel, read_origin, unpacked
from onetree.collect.wire import Head, request_of
from onetree.tracing import keys, tokens
from onetree.tracing.boundary import Boundary
from onetree.tracing.policy import Policy

_cleaning = Boundary("clean a trace, which is passed on masked but uncleaned")


@dataclass
class Ledger:
    """What has become of a trace's spans."""

    decided: set[bytes] = field(default_factory=set)
    """The ids of all that were sent or dropped."""
    sent: dict[str, tuple[str | None, int, int]] = field(default_factory=dict)
    """For each foreign span that was sent, the parent and the input and output tokens that it left with."""


class Row(NamedTuple):
    """A span for `traces.db`."""

    data: bytes
    exported_to: str | None
    """The id of the Langfuse project to which the span's own process sends it."""


class Release(NamedTuple):
    rows: list[Row]
    news: Ledger
    oldest: float | None
    """When the oldest of the spans that stay arrived."""


class _Contents:
    """A parcel whose bodies are decoded only when they are needed."""

    def __init__(self, parcel: Parcel, policy: Policy) -> None:
        self.origin, self.arrived, self._json, self._policy = (
            parcel.origin,
            parcel.arrived,
            parcel.bodies,
            policy,
        )

    @cached_property
    def bodies(self) -> list[Any]:
        return list(from_json(self._json))

    @cached_property
    def spans(self) -> list[Span]:
        return [unpacked(body, self.origin) for body in self.bodies]

    @cached_property
    def noise(self) -> list[bool]:
        rules = self._policy.rules
        return [isinstance(span, HeldSpan) and cleaning.is_noise(span, rules) for span in self.spans]

    @cached_property
    def exported_to(self) -> str | None:
        return read_origin(self.origin)[2].get(keys.LANGFUSE_PROJECT)


class HeldTrace:
    def __init__(self, parcels: Sequence[Parcel], ledger: Ledger, policy: Policy) -> None:
        self._id, self._ledger, self._policy = parcels[0].trace_id, ledger, policy
        self._lines: dict[bytes, tuple[tuple[Any, ...], _Contents]] = {}
        for parcel in reversed(parcels):  # Of a span that came twice, the first counts.
            contents = _Contents(parcel, policy)
            self._lines |= {line[0]: (line, contents) for line in LINE.iter_unpack(parcel.lines)}
        self._parents = {own: line[1] for own, (line, _) in self._lines.items()}
        self._marks = {own: line[5] for own, (line, _) in self._lines.items() if line[5] != FOREIGN}

    def release(self, *, is_quiet: bool, overdue_from: float) -> Release:
        """`overdue_from` is the time of arrival up to which spans have waited long enough."""
        fresh, is_raw = self._lines.keys() - self._ledger.decided, RAW in self._marks.values()
        passing, foreign = fresh & self._marks.keys(), fresh - self._marks.keys()
        leaving = (
            foreign
            if is_raw or (is_quiet and self._is_whole(foreign))
            else self._overdue(foreign, overdue_from)
        )
        rows = [self._as_it_came(own) for own in passing]
        spans = None
        if not is_raw and (leaving or (passing and len(self._marks) < len(self._lines))):
            with _cleaning:
                spans = list(self._cleaned(leaving))
        if spans is None:
            spans = [_untidied(self._span(own), self._policy) for own in leaving]
        spans.sort(key=lambda span: span.start)
        rows += [Row(data, None) for data in otlp_export.requests(spans)]
        news = Ledger(passing | leaving, {span.id: (span.parent_id, *span.tokens) for span in spans})
        return Release(
            rows, news, min((self._lines[own][1].arrived for own in foreign - leaving), default=None)
        )

    def _is_whole(self, ids: Collection[bytes]) -> bool:
        """Whether all the ancestors of these spans are known."""
        missing = set(self._parents.values()) - self._parents.keys() - {NO_PARENT}
        return not missing or not any(self._parents[self._tops[own]] in missing for own in ids)

    def _overdue(self, ids: set[bytes], overdue_from: float) -> set[bytes]:
        """The spans of a branch leave together, since they pass tokens to each other."""
        due = {self._tops[own] for own in ids if self._lines[own][1].arrived <= overdue_from}
        return {own for own in ids if self._tops[own] in due} if due else set()

    @cached_property
    def _tops(self) -> dict[bytes, bytes]:
        """The highest known ancestor of each span. For a ring of parents, it is one span of the ring."""
        tops: dict[bytes, bytes] = {}
        for own in self._parents:
            passed = set()
            while own not in tops and own not in passed and self._parents[own] in self._parents:
                passed.add(own)
                own = self._parents[own]
            tops |= dict.fromkeys(passed, tops.setdefault(own, own))
        return tops

    def _cleaned(self, leaving: set[bytes]) -> Iterator[Span]:
        decided, sent = self._ledger.decided, self._ledger.sent
        named = {parent for parent, _, _ in sent.values()} | {self._parents[own].hex() for own in self._marks}
        needed = {*self._parents.values(), *(bytes.fromhex(parent) for parent in named if parent)}
        # Most spans are noise with nothing inside, and are dropped here without being looked at.
        spans = {
            self._span(own): own
            for own, (line, contents) in self._lines.items()
            if not contents.noise[line[4]] or own in needed or line[1] not in self._lines
        }
        for span, own in spans.items():
            if own in decided and own not in self._marks:
                _keep_only_sent_tokens(span, *sent.get(span.id, (None, 0, 0))[1:])
        final = {span for span, own in spans.items() if span.id in sent or own in self._marks}
        tree = Tree(sorted(spans, key=spans.__getitem__))
        plan = cleaning.Plan(tree, self._policy.rules, final=final, named=named)
        for span, place in plan.kept.items():
            # A span that was dropped is sent after all if a later one needs it.
            if span not in final and (spans[span] in leaving or spans[span] in decided):
                self._policy.leave_out_content(draft := plan.polished(span, self._policy))
                yield replace(span, parent_id=place.parent, **cleaning.fields_of(span, draft))

    def _span(self, own: bytes) -> Span:
        (_, parent, start, end, number, _), contents = self._lines[own]
        parent_id = None if parent == NO_PARENT else parent.hex()
        body = contents.spans[number]
        return replace(body, trace_id=self._id.hex(), id=own.hex(), parent_id=parent_id, start=start, end=end)

    def _as_it_came(self, own: bytes) -> Row:
        (_, parent, start, end, number, _), contents = self._lines[own]
        head = Head(
            trace_id=self._id, id=own, parent=b"" if parent == NO_PARENT else parent, start=start, end=end
        )
        span = head.SerializeToString() + b64decode(contents.bodies[number])
        return Row(request_of(contents.origin, span), contents.exported_to)


def _keep_only_sent_tokens(span: Span, read: int, written: int) -> None:
    """Any others that the span reported were repeats, or have left on another span."""
    tokens.write_usage(attributes := dict(span.attributes), ())
    span.attributes = attributes | (
        {keys.INPUT_TOKENS: read, keys.OUTPUT_TOKENS: written} if read or written else {}
    )


def _untidied(span: Span, policy: Policy) -> Span:
    """A foreign span as it came, but masked."""
    if isinstance(span, HeldSpan) and (untidy := span.untidy):
        kept = {key: value for key, value in span.attributes.items() if key not in untidy["added"]}
        span.attributes, span.error = kept | untidy["removed"], untidy["error"]
    policy.leave_out_content(draft := cleaning.draft_of(span))
    return replace(span, **cleaning.fields_of(span, draft))
