"""Decides whether a trace's waiting spans may leave, and what they become.

A span's result depends on its ancestors (its parent, its session) and on what is inside it (its tokens), and
OTLP has no sign that a trace is complete. So spans wait until their trace has its root and no gap.

Spans that have left cannot change. They are read back from `traces.db` and replayed with the later ones,
whose parents and tokens are then chosen to fit. A span that is in `traces.db` is never stored again, so a
release that was cut short by a crash can simply be done once more.
"""

from collections.abc import Iterator
from typing import NamedTuple

from onetree.analysis import cleaning
from onetree.analysis.tree import Tree
from onetree.collect.groups import NO_PARENT, Body, Group, Member, member_span
from onetree.collect.held import Held, HeldGroup, Outcome
from onetree.export.otlp import from_otlp
from onetree.export.store import Store
from onetree.tracing import callers, keys
from onetree.tracing.guard import suppress_errors
from onetree.tracing.policy import Policy
from onetree.tracing.span import Span
from onetree.tracing.usage import NO_USAGE, write_usage

MAX_PART = 16_000_000
"""A trace with more bytes of waiting spans leaves in parts. A part takes about three times that in memory."""
_SPAN_OVERHEAD = 700
_MAX_REPLAYED = 20_000
"""How many of the spans that have left are read back."""
_MAX_REPLAYED_TEXT = 1000
_cleaning = suppress_errors("clean a trace, which is passed on masked but uncleaned")


class Release(NamedTuple):
    leaving: list[tuple[Span, bytes]]
    """Each span, and the same as OTLP."""
    earlier: list[Span]
    """The spans that left before, without their long texts."""
    outcome: Outcome


class _Place(NamedTuple):
    """Where a span is held."""

    held: HeldGroup
    member: Member


class HeldTrace:
    def __init__(self, trace_id: bytes, held: Held, store: Store, policy: Policy) -> None:
        self._id = trace_id
        self._held = held
        self._store = store
        self._policy = policy
        self._groups = held.groups(trace_id)
        self._waiting = [each for each in self._groups if each.is_waiting]
        self._is_raw = any(each.group.source == "raw" for each in self._groups)
        self._has_content_off = any(each.group.is_content_off for each in self._groups)
        self._parent_ids = set[bytes]().union(*(each.group.parent_ids() for each in self._groups))
        self._has_root = any(each.group.has_root for each in self._groups)
        self._places = self._find_places()
        self._bodies: dict[int, Body] = {}
        """Those of the groups that are read, by the group's id."""
        self._named: set[str | None] = set()
        """The ids that spans which have left give as their parents'."""
        self._without_content: set[str] = set()
        """The ids of the spans for which content is off."""

    @property
    def is_ready(self) -> bool:
        """Whether the waiting spans have nothing to wait for."""
        if not any(self._waits_for_ancestors(each.group) for each in self._waiting):
            return True
        if not self._has_root:
            return False
        missing = self._parent_ids - self._places.keys() - {NO_PARENT}
        if not missing:
            return True
        below_root = (each.group for each in self._waiting if not each.group.is_marked)
        return all(missing.isdisjoint(group.parent_ids()) for group in below_root)

    def release(self) -> Release:
        """The waiting spans, or the next part of them."""
        part = self._next_part()
        part_ids = {each.id for each in part}
        earlier = {span.id: span for span in self._read_earlier()}
        spans = self._read_spans(part_ids, earlier)
        fresh = [span for span, place in spans.items() if place.held.id in part_ids]
        if self._has_content_off:
            tree = Tree([*earlier.values(), *spans])
            # If the span that says so is not among these, it may be above any of them.
            self._without_content = {span.id for span in cleaning.without_content(tree) or tree.spans}

        rows = None
        groups = [place.held.group for place in spans.values()]
        if not self._is_raw and any(_needs_ancestors(group) or group.is_marked for group in groups):
            with _cleaning:
                rows = list(self._cleaned(spans, earlier, part_ids))
        if rows is None:
            rows = [self._unchanged(span, spans[span]) for span in fresh]
        rows.sort(key=lambda row: row[0].start)

        stored_ids = {bytes.fromhex(each) for each in (*earlier, *(span.id for span, _ in rows))}
        stored = [each.id for each in part if each.group.is_within(stored_ids)]
        outcome = Outcome(self._id, max(part_ids, default=0), stored, len(part) < len(self._waiting))
        return Release(rows, list(earlier.values()), outcome)

    def _waits_for_ancestors(self, group: Group) -> bool:
        if self._has_content_off and not group.is_content_off:
            return True  # Only they tell whether content is off for these spans too.
        return not self._is_raw and _needs_ancestors(group)

    def _find_places(self) -> dict[bytes, _Place]:
        """By a span's id. Most spans are noise with nothing inside, and are dropped here."""
        places: dict[bytes, _Place] = {}
        for each in self._groups:
            wanted = None
            if self._is_plain_noise(each):
                wanted = self._parent_ids
            for member in each.group.members_with(wanted):
                # Of a span that was sent to the collector twice, the first copy counts.
                if member.id not in places:
                    places[member.id] = _Place(each, member)
        return places

    def _is_plain_noise(self, held: HeldGroup) -> bool:
        """Noise that matters only if something is inside it. A root may tell the session."""
        group = held.group
        return group.is_noise and not (self._is_raw or group.has_root or group.is_content_off)

    def _next_part(self) -> list[HeldGroup]:
        part: list[HeldGroup] = []
        room = MAX_PART
        for each in self._waiting:
            if room < 0:
                break
            part.append(each)
            if not self._is_plain_noise(each):
                room -= each.group.count_members() * ((each.size or 0) + _SPAN_OVERHEAD)
        return part

    def _read_earlier(self) -> Iterator[Span]:
        for data in self._store.collected(self._id.hex(), _MAX_REPLAYED):
            for span in from_otlp(data):
                _drop_long_texts(span)
                self._named.add(span.parent_id)
                place = self._places.get(bytes.fromhex(span.id))
                if place and place.member.parent_id != NO_PARENT:
                    # The replay needs the parent that the span came with, which may have been dropped.
                    span.parent_id = place.member.parent_id.hex()
                yield span

    def _read_spans(self, part_ids: set[int], earlier: dict[str, Span]) -> dict[Span, _Place]:
        """The spans of this part, and the others that may be their ancestors, unless they have left."""
        wanted: dict[int, list[_Place]] = {}
        for span_id, place in self._places.items():
            is_needed = place.held.id in part_ids or span_id in self._parent_ids
            if is_needed and place.held.size is not None and span_id.hex() not in earlier:
                wanted.setdefault(place.held.id, []).append(place)

        spans = {}
        for body, places in zip(self._held.bodies(wanted), wanted.values(), strict=True):
            held = places[0].held
            common = body.as_span(places[0].member.name)
            if held.group.conditions_met is not None:
                common.conditions_met = held.group.conditions_met.split()
            if not held.is_waiting:
                # It was dropped, so its tokens were a repeat, or have left on another span.
                write_usage(common.attributes, NO_USAGE, common.scope)
            elif held.id not in part_ids:
                _drop_long_texts(common)
                body = body._replace(message=b"")
            self._bodies[held.id] = body
            for place in places:
                spans[member_span(common, self._id.hex(), place.member)] = place
        return spans

    def _cleaned(
        self, spans: dict[Span, _Place], earlier: dict[str, Span], part_ids: set[int]
    ) -> Iterator[tuple[Span, bytes]]:
        from_library = {span for span, place in spans.items() if place.held.group.source != "foreign"}
        final = {*earlier.values(), *from_library}
        named = self._named | {span.parent_id for span in from_library}
        tree = Tree([*earlier.values(), *spans])
        if not self._has_root and not tree.roots and tree.orphans and tree.orphans[0] not in final:
            tree = _with_top_marked(tree)

        plan = cleaning.Plan(tree, self._policy.rules, final=final, named=named)
        for span, place in spans.items():
            is_fresh = place.held.id in part_ids
            if span in from_library:
                if is_fresh:
                    yield self._from_library(span, place, plan, has_parent=bool(tree.parent(span)))
            # A span that was dropped is sent after all if a later one needs it.
            elif span in plan.kept and (is_fresh or not place.held.is_waiting):
                copy = plan.normalised(span, self._policy)
                # An agent's question and answer were masked as JSON, and are plain text now.
                for key in (keys.INPUT, keys.OUTPUT):
                    if key in copy.attributes and key not in span.attributes:
                        copy.attributes |= self._policy.mask_attributes({key: copy.attributes[key]})
                yield self._changed(copy, place.held)

    def _from_library(
        self, span: Span, place: _Place, plan: cleaning.Plan, *, has_parent: bool
    ) -> tuple[Span, bytes]:
        """After a bare `traceparent`, it may have no session, and it has taken itself for the root."""
        copy = span.copy()
        inherited = plan.inherited(span)
        if not span.session and keys.SESSION in inherited:
            copy.attributes |= inherited
        if has_parent:
            copy.attributes.pop(keys.ROOT, None)
        if copy.attributes == span.attributes:
            return self._unchanged(span, place)
        return self._changed(copy, place.held)

    def _unchanged(self, span: Span, place: _Place) -> tuple[Span, bytes]:
        """A span as it came, but masked, and without its content if that is off."""
        group = place.held.group
        is_off = span.id in self._without_content
        is_whole = self._policy.capture_content and not is_off
        # A foreign span was spared some attributes for the plan.
        is_stripped = group.source != "foreign" and (group.is_content_off or not is_off)
        if is_whole or is_stripped:
            return span, self._bodies[place.held.id].as_it_came(self._id, place.member)
        return self._changed(span.copy(), place.held)

    def _changed(self, span: Span, held: HeldGroup) -> tuple[Span, bytes]:
        if span.id in self._without_content:
            span.attributes[keys.CONTENT_OFF] = True
        self._policy.leave_out_content(span)
        return span, self._bodies[held.id].with_changes(span)


def _needs_ancestors(group: Group) -> bool:
    return group.source == "foreign" or not group.session


def _with_top_marked(tree: Tree) -> Tree:
    """No root came. Unless something shows that the first span's parent is traced, it is a platform's."""
    top = tree.orphans[0]
    trace_state_keys = [member.partition("=")[0].strip() for member in top.trace_state.split(",")]
    if callers.MARK in trace_state_keys or top.has_remote_parent is False:
        return tree
    top.attributes = top.attributes | {keys.ROOT: True}
    return Tree(tree.spans)


def _drop_long_texts(span: Span) -> None:
    """For a span that is only replayed, so that a long trace fits into memory."""
    attributes = span.attributes.items()
    span.attributes = {key: value for key, value in attributes if len(str(value)) <= _MAX_REPLAYED_TEXT}
    span.events = ()
    span.links = ()
