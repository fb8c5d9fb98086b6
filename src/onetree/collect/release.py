"""Decides which of a trace's held spans leave now, and what they become.

A span's result depends on its ancestors (its parent, its session) and on what is inside it (its tokens), and
OTLP has no sign that a trace is complete. So a trace leaves at once when it has no gap and has fallen quiet.
If it does not come to that in time, each branch leaves when one of its spans has waited long enough.

Spans that have left cannot change. They are replayed with the later ones, whose parents and tokens are then
chosen to fit.
"""

from base64 import b64decode
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from pydantic_core import from_json

from onetree.analysis import cleaning
from onetree.analysis.tree import Tree
from onetree.collect.parcels import (
    FOREIGN,
    LINE,
    NO_PARENT,
    RAW,
    Body,
    Parcel,
    read_origin,
    unpacked,
)
from onetree.collect.wire import Head, request_of
from onetree.export.otlp import to_otlp
from onetree.tracing import keys
from onetree.tracing.guard import suppress_errors
from onetree.tracing.policy import Policy
from onetree.tracing.policy.rules import Rules
from onetree.tracing.span import Span
from onetree.tracing.usage import Usage, write_usage

_cleaning = suppress_errors("clean a trace, which is passed on masked but uncleaned")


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
    has_orphans: bool


class _Contents:
    """A parcel whose bodies are decoded only when they are needed."""

    def __init__(self, parcel: Parcel) -> None:
        self.parcel = parcel
        self.lines = list(LINE.iter_unpack(parcel.lines))
        self.resource = read_origin(parcel.origin).resource

    @cached_property
    def bodies(self) -> list[Any]:
        bodies = from_json(self.parcel.bodies)
        return list(map(Body._make, bodies) if self.parcel.mark == FOREIGN else bodies)

    def is_noise(self, body: Body | str, rules: Rules) -> bool:
        if isinstance(body, str) or not cleaning.PROTECTING_KEYS.isdisjoint(body.attributes):
            return False
        return rules.drops_by_name(body.scope, body.name, body.kind)


class HeldTrace:
    def __init__(self, parcels: Sequence[Parcel], ledger: Ledger, policy: Policy) -> None:
        self._id, self._ledger, self._policy = parcels[0].trace_id, ledger, policy
        self._is_raw = any(parcel.mark == RAW for parcel in parcels)
        self._contents = list(map(_Contents, parcels))
        # All by a span's id. They are filled backwards, so that the first of two copies counts.
        self._lines: dict[bytes, tuple[Any, ...]] = {}
        self._holders: dict[bytes, _Contents] = {}
        self._parents: dict[bytes, bytes] = {}
        self._marked: set[bytes] = set()
        for contents in reversed(self._contents):
            ids, parents, *_ = zip(*contents.lines, strict=True)
            self._lines.update(zip(ids, contents.lines, strict=True))
            self._holders.update(dict.fromkeys(ids, contents))
            self._parents.update(zip(ids, parents, strict=True))
            if contents.parcel.mark == FOREIGN:
                self._marked.difference_update(ids)
            else:
                self._marked.update(ids)

    def release(self, *, is_quiet: bool, overdue_from: float) -> Release:
        """`overdue_from` is the time of arrival up to which spans have waited long enough."""
        fresh, is_raw = self._lines.keys() - self._ledger.decided, self._is_raw
        passing, foreign = fresh & self._marked, fresh - self._marked
        overdue = foreign if is_raw else self._overdue(foreign, overdue_from)
        leaving = foreign if is_quiet and self._is_whole(foreign - overdue) else overdue
        rows = [self._as_it_came(own) for own in passing]
        spans = None
        if not is_raw and (leaving or (passing and len(self._marked) < len(self._lines))):
            with _cleaning:
                spans = list(self._cleaned(leaving))
        if spans is None:
            spans = [self._uncorrected(own) for own in leaving]
        spans.sort(key=lambda span: span.start)
        rows += [Row(to_otlp([span]), None) for span in spans]
        news = Ledger(passing | leaving, {span.id: (span.parent_id, *span.tokens) for span in spans})
        oldest = min((self._holders[own].parcel.arrived for own in foreign - leaving), default=None)
        return Release(
            rows, news, oldest, bool(overdue and spans) and not is_raw and not self._is_whole(overdue)
        )

    def _is_whole(self, ids: Collection[bytes]) -> bool:
        """Whether all the ancestors of these spans are known."""
        missing = set(self._parents.values()) - self._parents.keys() - {NO_PARENT}
        return not missing or not any(self._parents[self._tops[own]] in missing for own in ids)

    def _overdue(self, ids: set[bytes], overdue_from: float) -> set[bytes]:
        """The spans of a branch leave together, since they pass tokens to each other."""
        if all(contents.parcel.arrived > overdue_from for contents in self._contents):
            return set()
        due = {self._tops[own] for own in ids if self._holders[own].parcel.arrived <= overdue_from}
        return {own for own in ids if self._tops[own] in due}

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
        named = {parent for parent, _, _ in sent.values()} | {
            self._parents[own].hex() for own in self._marked
        }
        needed = {*self._parents.values(), *(bytes.fromhex(parent) for parent in named if parent)}
        for contents in self._contents:
            # Most spans are noise with nothing inside, and are dropped here without being looked at.
            noise = [contents.is_noise(body, self._policy.rules) for body in contents.bodies]
            needed.update(
                line[0] for line in contents.lines if not noise[line[4]] or line[1] not in self._lines
            )
        spans = {self._span(own): own for own in sorted(needed & self._lines.keys())}
        for span, own in spans.items():
            if own in decided and own not in self._marked:
                _keep_only_sent_tokens(span, *sent.get(span.id, (None, 0, 0))[1:])
        final = {span for span, own in spans.items() if span.id in sent or own in self._marked}
        tree = Tree(spans)
        plan = cleaning.Plan(tree, self._policy.rules, final=final, named=named)
        for span in plan.kept:
            # A span that was dropped is sent after all if a later one needs it.
            if span not in final and (spans[span] in leaving or spans[span] in decided):
                copy = plan.normalised(span, self._policy)
                self._policy.leave_out_content(copy)
                yield copy

    def _span(self, own: bytes) -> Span:
        (_, parent, start, end, number), contents = self._lines[own], self._holders[own]
        span = unpacked(contents.bodies[number], contents.parcel.origin)
        span.trace_id, span.id, span.start, span.end = self._id.hex(), own.hex(), start, end
        span.parent_id = None if parent == NO_PARENT else parent.hex()
        return span

    def _uncorrected(self, own: bytes) -> Span:
        """A foreign span as it came, but masked."""
        span = self._span(own).copy()
        untidy = self._holders[own].bodies[self._lines[own][4]].untidy
        if untidy:
            kept = {key: value for key, value in span.attributes.items() if key not in untidy["added"]}
            span.attributes = kept | untidy["removed"]
            span.error = untidy["error"]
        self._policy.leave_out_content(span)
        return span

    def _as_it_came(self, own: bytes) -> Row:
        (_, parent, start, end, number), contents = self._lines[own], self._holders[own]
        head = Head(
            trace_id=self._id, id=own, parent=b"" if parent == NO_PARENT else parent, start=start, end=end
        )
        span = head.SerializeToString() + b64decode(contents.bodies[number])
        project = contents.resource.get(keys.LANGFUSE_PROJECT)
        return Row(request_of(contents.parcel.origin, span), project if isinstance(project, str) else None)


def _keep_only_sent_tokens(span: Span, read: int, written: int) -> None:
    """Any others that the span reported were repeats, or have left on another span."""
    span.attributes = dict(span.attributes)
    write_usage(span.attributes, Usage(fresh_input=read, output=written), span.scope)
