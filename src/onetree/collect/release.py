"""Makes the spans that leave from those that wait, by `clean`'s own plan.

Spans that have left cannot change. They are read back from `traces.db` and replayed with the later ones,
whose parents and tokens are then chosen to fit. A span that is in `traces.db` is never stored again, so a
release that was cut short by a crash can simply be done once more.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from onetree.analysis import cleaning
from onetree.analysis.tree import Tree
from onetree.collect import groups
from onetree.collect.groups import Group
from onetree.collect.held import Held, Outcome
from onetree.collect.held_trace import HeldTrace
from onetree.export.otlp import from_otlp
from onetree.export.store import Store
from onetree.tracing import callers, keys
from onetree.tracing.guard import suppress_errors
from onetree.tracing.policy import Policy
from onetree.tracing.span import Span
from onetree.tracing.usage import NO_USAGE, write_usage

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


class _Earlier(NamedTuple):
    """What has left of a trace."""

    spans: dict[str, Span]
    """By id. Each has the parent that it came with, which may have been dropped."""
    parent_ids: set[str | None]
    """The parents that they left with."""


class _ReadGroup(NamedTuple):
    group: Group
    origin: bytes
    spans: list[Span]
    is_due: bool
    """It is in the part that leaves now. Any other group is read only for the ancestors in it."""


def release(trace: HeldTrace, held: Held, store: Store, policy: Policy) -> Release:
    """The waiting spans, or the next part of them."""
    part = trace.next_part()
    earlier = _read_earlier(trace, store)
    read = list(_read_groups(trace, held, {group.id for group in part}, earlier))
    known = [*earlier.spans.values(), *(span for each in read for span in each.spans)]

    results = {span: span for each in read if each.is_due for span in each.spans}
    if not trace.is_raw and any(each.group.needs_ancestors or each.group.is_marked for each in read):
        with _cleaning:
            results = dict(_cleaned(trace, Tree(known), read, earlier, policy))
    if trace.has_content_off:
        # If the span that says so is not among these, it may be above any of them.
        for span in results.keys() & (cleaning.without_content(Tree(known)) or known):
            results[span] = _without_content(results[span], policy, mark=True)
    if not policy.capture_content:
        results = {span: _without_content(result, policy) for span, result in results.items()}

    leaving: list[tuple[Span, bytes]] = []
    for group, origin, given, _ in read:
        spans = [results[span] for span in given if span in results]
        if spans:
            leaving += zip(spans, groups.to_requests(group, origin, spans), strict=True)
    leaving.sort(key=lambda row: row[0].start)

    stored_ids = {*earlier.spans, *(span.id for span in results)}
    stored = [group.id for group in part if group.is_within(stored_ids)]
    decided_up_to = max((group.id for group in part), default=0)
    outcome = Outcome(trace.id, decided_up_to, stored, has_more=len(part) < len(trace.waiting))
    return Release(leaving, list(earlier.spans.values()), outcome)


def _read_earlier(trace: HeldTrace, store: Store) -> _Earlier:
    earlier = _Earlier({}, set())
    for data in store.collected(trace.id.hex(), _MAX_REPLAYED):
        for span in from_otlp(data):
            _drop_long_texts(span)
            earlier.spans[span.id] = span
            earlier.parent_ids.add(span.parent_id)
            span.parent_id = trace.parents.get(span.id) or span.parent_id
    return earlier


def _read_groups(
    trace: HeldTrace, held: Held, due_ids: Collection[int], earlier: _Earlier
) -> Iterator[_ReadGroup]:
    """The spans that are due, and the others that may be their ancestors, unless they have left."""
    wanted = {}
    for group in trace.groups:
        spans = [span for span in trace.spans[group.id] if span.id not in earlier.spans]
        if group.id not in due_ids:
            spans = [span for span in spans if span.id in trace.parent_ids]
        if spans and group.body_size:
            wanted[group.id] = (group, spans)

    for (group, spans), body in zip(wanted.values(), held.bodies(wanted), strict=True):
        groups.fill_in(spans, body)
        is_due = group.id in due_ids
        if not group.is_waiting:
            # These were dropped, so their tokens were a repeat, or have left on another span.
            write_usage(spans[0].attributes, NO_USAGE, spans[0].scope)
        elif not is_due:
            for span in spans:
                _drop_long_texts(span)
        yield _ReadGroup(group, body.origin, spans, is_due)


def _cleaned(
    trace: HeldTrace, tree: Tree, read: Collection[_ReadGroup], earlier: _Earlier, policy: Policy
) -> Iterator[tuple[Span, Span]]:
    """Each span that leaves, and what it becomes."""
    from_library = [span for each in read if each.group.source != "foreign" for span in each.spans]
    final = {*earlier.spans.values(), *from_library}
    named = earlier.parent_ids | {span.parent_id for span in from_library}
    if not trace.has_root and not tree.roots and tree.orphans and tree.orphans[0] not in final:
        tree = _with_top_marked(tree)

    plan = cleaning.Plan(tree, policy.rules, final=final, named=named)
    for group, _, spans, is_due in read:
        for span in spans:
            if group.source != "foreign":
                if is_due:
                    yield span, _joined(span, plan, has_parent=bool(tree.parent(span)))
            # A span that was dropped is sent after all if a later one needs it.
            elif span in plan.kept and (is_due or not group.is_waiting):
                yield span, _normalised(span, plan, policy)


def _normalised(span: Span, plan: cleaning.Plan, policy: Policy) -> Span:
    copy = plan.normalised(span, policy)
    # An agent's question and answer were masked as JSON, and are plain text now.
    for key in (keys.INPUT, keys.OUTPUT):
        if key in copy.attributes and key not in span.attributes:
            copy.attributes |= policy.mask_attributes({key: copy.attributes[key]})
    return copy


def _joined(span: Span, plan: cleaning.Plan, *, has_parent: bool) -> Span:
    """After a bare `traceparent`, a span of the library may have no session, and take itself for the root."""
    copy = span.copy()
    inherited = plan.inherited(span)
    if not span.session and keys.SESSION in inherited:
        copy.attributes |= inherited
    if has_parent:
        copy.attributes.pop(keys.ROOT, None)
    return copy


def _with_top_marked(tree: Tree) -> Tree:
    """No root came. Unless something shows that the first span's parent is traced, it is a platform's."""
    top = tree.orphans[0]
    trace_state_keys = [member.partition("=")[0].strip() for member in top.trace_state.split(",")]
    if callers.MARK in trace_state_keys or top.has_remote_parent is False:
        return tree
    top.attributes = top.attributes | {keys.ROOT: True}
    return Tree(tree.spans)


def _without_content(span: Span, policy: Policy, *, mark: bool = False) -> Span:
    copy = span.copy()
    if mark:
        copy.attributes[keys.CONTENT_OFF] = True
    policy.leave_out_content(copy)
    return copy


def _drop_long_texts(span: Span) -> None:
    """For a span that is only replayed, so that a long trace fits into memory."""
    attributes = span.attributes.items()
    span.attributes = {key: value for key, value in attributes if len(str(value)) <= _MAX_REPLAYED_TEXT}
    span.events = ()
    span.links = ()
