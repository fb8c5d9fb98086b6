"""Counts each token once, however many spans report it.

The innermost report wins: a span keeps its usage only if nothing inside it has reported the same work. The
exception is a model call that two libraries report, one directly inside the other. There the outer span is
the one that stays, so it takes over the inner span's usage if it has none of its own.

Microsoft Agent Framework puts an agent's span beside its model calls, not above them. So an agent's usage is
also a repetition if the model calls that start next to it, one after another, add up to exactly that.
And of two reports of one call that stand side by side, the first to end counts: `twins.py` finds those.

A span gets a `Tally` when it starts, and closes it when it ends. That needs no knowledge of the future, so
the same code serves live spans and finished traces.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from onetree.tracing import keys
from onetree.tracing.conventions import Role, operation, role_of
from onetree.tracing.policy.twins import RecentCalls
from onetree.tracing.span import Span
from onetree.tracing.usage import NO_USAGE, REPEATED, Usage, has_own_langfuse_units, write_usage
from onetree.tracing.usage_sources import ADK_1_REASONING, COST_KEYS, LANGFUSE_DETAILS

# When a span and one inside it both report tokens, they may count the same work. That depends on what lies
# between the two: a tool, else an agent, else nothing. A larger number is closer. Zero means no report yet.
_NO_REPORT = 0
_TOOL_BETWEEN = 1
_AGENT_BETWEEN = 2
_DIRECT = 3
_MAX_CALLS_BESIDE = 200
_MAX_ANCESTORS = 50


class UsageReport(NamedTuple):
    """A span that said how many tokens were used."""

    source: Span
    usage: Usage
    is_own: bool = True
    """False once it has been handed to an outer span."""


@dataclass(slots=True)
class _Sibling:
    """An agent or a model call, in a chain of those that have one parent."""

    usage: Sequence[Usage] = ()
    """That of a model call that has ended."""
    next: "_Sibling | None" = None


def is_repeat(span: Span, outer: Span) -> bool:
    """Whether `span`, directly inside `outer`, is another library's report of the same model call."""
    # The outer span must declare itself. An app's own span may merely be called "chat request".
    return (
        str(outer.attributes.get(keys.OPERATION)) in keys.MODEL_OPERATIONS
        and operation(span.name, span.attributes) in keys.MODEL_OPERATIONS
        and span.scope != outer.scope
    )


class Tally:
    """What one span knows of the tokens that were reported inside it."""

    __slots__ = (
        "_above",
        "_call",
        "_closest_report",
        "_counts",
        "_is_open",
        "_last",
        "_outer",
        "_output_inside",
        "_repeats",
        "_role",
        "_sibling",
        "_span",
        "is_covered",
    )

    def __init__(self, span: Span, above: "Tally | None") -> None:
        self._span = span
        self._role = role_of(span.name, span.attributes)
        # `_last` is the latest child in the chain of siblings, which begins at the first agent among them.
        self._last: _Sibling | None = None
        if above and self._role in ("agent", "model"):
            self._sibling = above._chain(self._role)
        else:
            self._sibling = None
        if above:
            above = above._nearest_open()
        self._above = above
        self._is_open = True
        self._counts = False
        self.is_covered = False
        """Whether other spans carry the tokens of this one's work. It is known once the span has ended."""
        self._closest_report = _NO_REPORT
        self._output_inside = 0
        """That of the reports of its own children."""
        self._repeats: Sequence[UsageReport] = ()
        if above:
            around = above._call
        else:
            around = None
        # `_call` is the model call that this span is, or is part of. A tool or an agent is part of none.
        self._call: Tally | None = None
        if self._role == "model":
            self._call = self
        elif not self._role:
            self._call = around
        # `_outer` is the model call that this span reports a second time.
        repeats = around and self._role == "model" and (around._outer or is_repeat(span, around._span))
        self._outer: Tally | None = around if repeats else None

    def keep_own_tokens(self) -> None:
        """For a span that was sent before its ancestors were known, and so with its tokens."""
        self._outer = None

    def close(self, ended: Span, usage: Usage, recent_calls: RecentCalls) -> Sequence[UsageReport]:
        """Take the span as it has ended, with its usage. Return the reports whose tokens it must carry."""
        self._role = role_of(self._span.name, ended.attributes)
        reports = self._repeats
        # Several repeats are several calls, such as retries, and the outer span may know only the last.
        knows_all = len(reports) < 2 or usage.total >= _sum_of(reports).total
        is_reported_inside = self._closest_report >= self._repeats_reports_from()
        if usage.total and knows_all and not is_reported_inside and not self._is_beside(usage):
            reports = [UsageReport(ended, usage)]
        elif is_reported_inside and self._alone_has_reasoning(ended, usage):
            rest = Usage(usage.model, output=usage.reasoning, reasoning=usage.reasoning)
            reports = [UsageReport(ended, rest)]

        self._counts = bool(reports) and self._tell_ancestors(reports)
        if not self._counts or self._has_twin(ended, reports, recent_calls):
            reports = ()
        self.is_covered = not reports and (self._counts or is_reported_inside or usage.total > 0)
        if self._sibling and self._role == "model":
            self._sibling.usage = [report.usage for report in reports]

        # A chain of spans that each outlive their parent must not keep all its ancestors alive.
        self._is_open = False
        self._repeats = ()
        if self._above:
            self._above._output_inside += sum(report.usage.output for report in reports)
            self._above = self._above._nearest_open()
        else:
            self._above = None
        self._call = None
        self._outer = None
        self._sibling = None
        return reports

    def _alone_has_reasoning(self, ended: Span, usage: Usage) -> bool:
        """ADK 1 has Gemini's thinking on `call_llm`, and not on the call inside it, which has left by now."""
        if not usage.reasoning:
            return False
        was_cleaned = usage.total == usage.reasoning
        is_left_out = usage.output - usage.reasoning == self._output_inside
        return was_cleaned or (is_left_out and ADK_1_REASONING in ended.attributes)

    def _has_twin(self, ended: Span, reports: Sequence[UsageReport], recent_calls: RecentCalls) -> bool:
        if self._role != "model":
            return False
        ancestors = [ended.parent_id or ""]
        tally = self._above
        while tally and len(ancestors) < _MAX_ANCESTORS:
            ancestors += [tally._span.id, tally._span.parent_id or ""]
            tally = tally._above
        return not recent_calls.is_new(ended, _sum_of(reports), tuple(ancestors))

    def _chain(self, role: Role) -> _Sibling | None:
        """Add a starting child to the chain."""
        if self._last:
            self._last.next = _Sibling()
            self._last = self._last.next
        elif role == "agent":
            self._last = _Sibling()
        return self._last

    def _is_beside(self, usage: Usage) -> bool:
        """Whether this is an agent whose usage is that of the model calls beside it."""
        if self._role != "agent" or not self._sibling:
            return False
        sibling = self._sibling
        read = usage.input
        written = usage.output
        for _ in range(_MAX_CALLS_BESIDE):
            if not sibling.next or min(read, written) < 0:
                break
            sibling = sibling.next
            for call in sibling.usage:
                read -= call.input
                written -= call.output
            if read == written == 0:
                return True
        return False

    def _tell_ancestors(self, reports: Sequence[UsageReport]) -> bool:
        """Let the spans above know of the reports, and say whether this span is the one to carry them."""
        if self._outer and self._outer._is_open:
            outer = self._outer
        else:
            outer = None
        to_update: list[tuple[Tally, int]] = []
        tally = self._above
        closeness = self._as_seen_from_above(_DIRECT)
        while tally and tally is not outer and tally._closest_report < closeness:
            if tally._counts and closeness >= tally._repeats_reports_from():
                return False  # That span ended first, and has left with these tokens.
            to_update.append((tally, closeness))
            closeness = tally._as_seen_from_above(closeness)
            tally = tally._above
        for tally, closeness in to_update:
            tally._closest_report = closeness
        if outer:
            outer._repeats = [*outer._repeats, *(report._replace(is_own=False) for report in reports)]
        return not outer

    def _as_seen_from_above(self, closeness: int) -> int:
        if self._role == "tool":
            return _TOOL_BETWEEN
        if self._role == "agent":
            return min(closeness, _AGENT_BETWEEN)
        return closeness

    def _repeats_reports_from(self) -> int:
        """How close a report inside must be, for this span's own usage to be a repetition of it.

        A model call may hold a tool that runs a whole agent, and an agent may call another as a tool.
        Neither has the inner agent's tokens in its own count. A workflow or any other span sums up all.
        """
        if self._role == "model":
            return _DIRECT
        is_workflow = operation(self._span.name, self._span.attributes) == "invoke_workflow"
        if self._role == "agent" and not is_workflow:
            return _AGENT_BETWEEN
        return _TOOL_BETWEEN

    def _nearest_open(self) -> "Tally | None":
        tally: Tally | None = self
        while tally and not tally._is_open:
            tally = tally._above
        return tally


def keep_only(span: Span, own: Usage, reports: Sequence[UsageReport], *, is_covered: bool) -> None:
    """Replace a span's `own` usage by that of `reports`. `is_covered` is that of its tally."""
    attributes = span.attributes
    if is_covered:
        is_model_call = span.is_model_call
        write_usage(attributes, NO_USAGE)
        for key in COST_KEYS:
            attributes.pop(key, None)
        if is_model_call:
            # Without the note, Langfuse would estimate the tokens of a call that seems to have none.
            attributes[keys.USAGE_NOTE] = REPEATED
        return

    if not reports:
        _keep_uncounted(span, own.problem)
        return
    # The program may have given Langfuse a price for a unit of its own.
    own_units = {}
    if has_own_langfuse_units(attributes) and all(report.is_own for report in reports):
        own_units[LANGFUSE_DETAILS] = attributes[LANGFUSE_DETAILS]
    write_usage(attributes, _sum_of(reports), span.scope)
    attributes.update(own_units)


def _keep_uncounted(span: Span, problem: str) -> None:
    """Counts that cannot be read stay as they are. Zeros, which Strands writes for no report, go."""
    if problem:
        span.attributes[keys.USAGE_NOTE] = problem
    elif LANGFUSE_DETAILS not in span.attributes:
        write_usage(span.attributes, NO_USAGE)


def _sum_of(reports: Sequence[UsageReport]) -> Usage:
    return reduce(Usage.plus, [report.usage for report in reports])
