"""Counts each token once, however many spans report it.

The innermost report wins: a span keeps its usage only if nothing inside it has reported the same work. The
exception is a model call that two libraries report, one directly inside the other. There the outer span is
the one that stays, so it takes over the inner span's usage if it has none of its own.

Microsoft Agent Framework puts an agent's span beside its model calls, not above them. So an agent's usage is
also a repetition if the model calls that start next to it, one after another, add up to exactly that.

A span gets a `Tally` when it starts, and closes it when it ends. That needs no knowledge of the future, so
the same code serves live spans and finished traces.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from onetree.tracing import keys
from onetree.tracing.conventions import (
    CACHED_TOKENS,
    MODEL_KEYS,
    USAGE_KEYS,
    Role,
    operation,
    role_of,
    token_count,
    usage_of,
)
from onetree.tracing.span import Span

_ALIASES = {
    "gen_ai.usage.prompt_tokens": keys.INPUT_TOKENS,
    "gen_ai.usage.completion_tokens": keys.OUTPUT_TOKENS,
    "gen_ai.usage.cache_read_input_tokens": CACHED_TOKENS,
    "gen_ai.usage.cache_write.input_tokens": "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_write_input_tokens": "gen_ai.usage.cache_creation.input_tokens",
}

# When a span and one inside it both report tokens, they may count the same work. That depends on what lies
# between the two: a tool, else an agent, else nothing. A larger number is closer. Zero means no report yet.
_NO_REPORT = 0
_TOOL_BETWEEN = 1
_AGENT_BETWEEN = 2
_DIRECT = 3
_MAX_CALLS_BESIDE = 200


class UsageReport(NamedTuple):
    """A span that said how many tokens were used."""

    source: Any
    attributes: Mapping[str, Any]
    tokens: int
    is_own: bool = True
    """False once it has been handed to an outer span."""


@dataclass(slots=True)
class _Sibling:
    """An agent or a model call, in a chain of those that have one parent."""

    usage: Sequence[tuple[int, int]] = ()
    """The input and output tokens of a model call that has ended."""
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
        "_repeats",
        "_role",
        "_sibling",
        "_span",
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
        self._closest_report = _NO_REPORT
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

    def close(self, attributes: Mapping[str, Any], source: object = None) -> Sequence[UsageReport]:
        """Take the span's final attributes, and return the reports whose tokens it must carry."""
        self._role = role_of(self._span.name, attributes)
        reports = self._repeats
        tokens = token_count(attributes)
        # Several repeats are several calls, such as retries, and the outer span may know only the last.
        knows_all = len(reports) < 2 or tokens >= sum(report.tokens for report in reports)
        if (
            tokens
            and knows_all
            and self._closest_report < self._repeats_reports_from()
            and not self._is_beside(attributes)
        ):
            said = {key: value for key, value in attributes.items() if _is_usage(key) or key in MODEL_KEYS}
            reports = [UsageReport(source, said, tokens)]
        self._counts = bool(reports) and self._tell_ancestors(reports)
        if self._sibling and self._counts and self._role == "model":
            self._sibling.usage = [usage_of(report.attributes)[:2] for report in reports]
        # A chain of spans that each outlive their parent must not keep all its ancestors alive.
        self._is_open = False
        self._repeats = ()
        if self._above:
            self._above = self._above._nearest_open()
        else:
            self._above = None
        self._call = self._outer = self._sibling = None
        if not self._counts:
            return ()
        return reports

    def _chain(self, role: Role) -> _Sibling | None:
        """Add a starting child to the chain."""
        if self._last:
            self._last.next = _Sibling()
            self._last = self._last.next
        elif role == "agent":
            self._last = _Sibling()
        return self._last

    def _is_beside(self, attributes: Mapping[str, Any]) -> bool:
        """Whether this is an agent whose usage is that of the model calls beside it."""
        if self._role != "agent" or not self._sibling:
            return False
        sibling = self._sibling
        read, written, _ = usage_of(attributes)
        for _ in range(_MAX_CALLS_BESIDE):
            if not sibling.next or min(read, written) < 0:
                break
            sibling = sibling.next
            for call_read, call_written in sibling.usage:
                read = read - call_read
                written = written - call_written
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


def write_usage(attributes: dict[str, Any], reports: Sequence[UsageReport]) -> None:
    """Leave on a span just the usage of `reports`, in OpenTelemetry's current spellings."""
    usage = _usage_in(attributes)
    is_own = len(reports) == 1 and reports[0].is_own
    # Strands writes zeros when a model reports nothing. A cost without tokens is nobody's repetition.
    keeps_own = is_own or (not reports and not token_count(attributes) and any(usage.values()))
    for key in [key for key in attributes if _is_usage(key)]:
        del attributes[key]
    if keeps_own:
        attributes.update(usage)
    elif reports:
        attributes.update(_sum_of(reports))
        for key in MODEL_KEYS.intersection(reports[-1].attributes):  # Backends need the model for a price.
            attributes.setdefault(key, reports[-1].attributes[key])


def _sum_of(reports: Sequence[UsageReport]) -> dict[str, Any]:
    total = Counter[str]()
    for report in reports:
        read, written, cached = usage_of(report.attributes)
        usage = _usage_in(report.attributes).items()
        counts = {key: n for key, n in usage if key not in USAGE_KEYS and isinstance(n, int)}
        total.update(counts | {keys.INPUT_TOKENS: read, keys.OUTPUT_TOKENS: written, CACHED_TOKENS: cached})
    return dict(+total)


def _usage_in(attributes: Mapping[str, Any]) -> dict[str, Any]:
    usage = {key: value for key, value in attributes.items() if _is_usage(key)}
    for alias in sorted(_ALIASES.keys() & usage.keys()):
        usage.setdefault(_ALIASES[alias], usage.pop(alias))
    return usage


def _is_usage(key: str) -> bool:
    return key.startswith(keys.USAGE) or key in USAGE_KEYS
