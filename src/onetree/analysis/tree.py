"""Spans arranged by their parents. Nothing here recurses, so no depth or cycle can break it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from onetree.tracing import keys
from onetree.tracing.conventions import Role
from onetree.tracing.policy.tokens import Tally, UsageReport
from onetree.tracing.policy.twins import RecentCalls
from onetree.tracing.span import Span
from onetree.tracing.usage import NO_USAGE, Usage

_NAMELESS_SERVICES = ("unknown", "strands-agents")


class _Tallied(NamedTuple):
    reports: list[UsageReport]
    unreported: set[Span]
    """The spans with counts that cannot be read, and whose tokens no other span has either."""


class Tree:
    """The spans of one trace, or of several. A span that was sent twice counts once."""

    def __init__(self, spans: Iterable[Span]) -> None:
        by_id = {(span.trace_id, span.id): span for span in spans}
        self.spans = sorted(by_id.values(), key=lambda span: span.start)
        self._parents: dict[Span, Span] = {}
        self._children: defaultdict[Span, list[Span]] = defaultdict(list)
        for span in self.spans:
            parent = by_id.get((span.trace_id, span.parent_id or ""))
            if span.parent_id and parent:
                parent = _proxy_above(span, parent, by_id) or parent
                self._parents[span] = parent
                self._children[parent].append(span)
        tops = [span for span in self.spans if span not in self._parents]
        self.roots = _roots_among(tops)
        roots = set(self.roots)
        self.orphans = [span for span in tops if span not in roots]
        self.cycles = self._cut_cycles()
        """One span of each ring of parents. The ring is cut above it, so it has no `parent` here."""

    def parent(self, span: Span) -> Span | None:
        return self._parents.get(span)

    def children(self, span: Span) -> list[Span]:
        return self._children.get(span, [])

    def walk(self) -> Iterator[tuple[int, Span]]:
        """Every span once, with its depth, parents first: roots, then orphans, then any cycles."""
        stack = [(0, top) for top in reversed((*self.roots, *self.orphans, *self.cycles))]
        while stack:
            depth, span = stack.pop()
            yield depth, span
            if span in self._children:
                stack += [(depth + 1, child) for child in reversed(self._children[span])]

    def nearest(
        self, span: Span, is_wanted: Callable[[Span], bool], known: dict[Span, Span | None]
    ) -> Span | None:
        """The span itself or its nearest ancestor that is wanted. `known` keeps repeated searches linear."""
        passed: list[Span] = []
        found: Span | None = span
        while found and found not in known and not is_wanted(found):
            passed.append(found)
            found = self.parent(found)
        if found:
            found = known.get(found, found)
        known.update(dict.fromkeys(passed, found))
        return found

    @cached_property
    def downwards(self) -> list[Span]:
        """Every span, parents first."""
        return [span for _, span in self.walk()]

    @cached_property
    def traces(self) -> dict[str, list[Span]]:
        found = defaultdict(list)
        for span in self.spans:
            found[span.trace_id].append(span)
        return dict(found)

    @cached_property
    def depth(self) -> int:
        """The number of levels."""
        return max((depth + 1 for depth, _ in self.walk()), default=0)

    @cached_property
    def roles(self) -> dict[Span, Role]:
        """The agent, model and tool spans."""
        roles = {span: span.role for span in self.spans}
        return {span: role for span, role in roles.items() if role}

    @cached_property
    def agents(self) -> dict[Span, str]:
        """Whose work each span is: its service's, or its agent's where the service does not tell."""
        by_service = defaultdict(set)
        by_process = defaultdict(set)
        for span in self.agent_runs:
            by_service[span.service].add(agent_name(span))
            by_process[span.process].add(agent_name(span))
        runs = set(self.agent_runs)
        agents = dict[Span, str]()
        for span in self.downwards:
            service = span.service
            parent = self.parent(span)
            if len(by_service[service]) < 2 and not service.startswith(_NAMELESS_SERVICES):
                agents[span] = service
            elif span in runs:
                agents[span] = agent_name(span)
            elif parent and parent.process == span.process:
                agents[span] = agents[parent]
            else:
                names = by_process[span.process]
                if len(names) == 1:
                    agents[span] = min(names)
                else:
                    agents[span] = service
        return agents

    @cached_property
    def agent_runs(self) -> list[Span]:
        """The agent spans, but for those that only call a remote agent.

        Some libraries give any agent's span the kind "client". It ran here if it has a model call of its own.
        """
        agents = [span for span, role in self.roles.items() if role == "agent"]
        if all(span.kind != "client" for span in agents):
            return agents
        is_agent = set(agents).__contains__
        known: dict[Span, Span | None] = {}
        with_calls = set()
        for span, role in self.roles.items():
            owner = role == "model" and self.nearest(span, is_agent, known)
            if owner and owner.process == span.process:
                with_calls.add(owner)
        return [span for span in agents if span.kind != "client" or span in with_calls]

    @cached_property
    def reported(self) -> dict[Span, int]:
        """The spans that report tokens, and how many."""
        return {span: usage.total for span, usage in self._usages.items() if usage.total}

    @cached_property
    def counted(self) -> dict[Span, int]:
        """The spans whose tokens make up the true total. The others repeat what these report."""
        return {span: usage.total for span, usage in self.billed.items()}

    @cached_property
    def billed(self) -> dict[Span, Usage]:
        """What each of the `counted` spans adds to the total."""
        return {report.source: report.usage for report in self._tallied.reports}

    @cached_property
    def incomplete(self) -> dict[Span, str]:
        """The calls whose counts cannot be read or contradict each other, and what is wrong with each."""
        return {
            span: usage.problem
            for span, usage in self._usages.items()
            if usage.problem and (span in self.counted or span in self._tallied.unreported)
        }

    @cached_property
    def _usages(self) -> dict[Span, Usage]:
        usages = ((span, span.usage) for span in self.spans)
        return {span: usage for span, usage in usages if usage.total or usage.problem}

    @cached_property
    def _tallied(self) -> _Tallied:
        tallied = _Tallied([], set())
        if not self._usages:
            return tallied
        tallies: dict[Span | None, Tally] = {}
        for span in self.downwards:
            tallies[span] = Tally(span, tallies.get(self.parent(span)))
        recent_calls = RecentCalls()
        for span in reversed(self.downwards):
            reports = tallies[span].close(span, self._usages.get(span, NO_USAGE), recent_calls)
            tallied.reports.extend(reports)
            if span in self._usages and not reports and not tallies[span].is_covered:
                tallied.unreported.add(span)
        return tallied

    @property
    def tokens(self) -> int:
        """The true total: each model call once."""
        return sum(self.counted.values())

    def _cut_cycles(self) -> dict[Span, None]:
        cuts: dict[Span, None] = {}
        reached_from: dict[Span, Span] = {}
        for start in self.spans:
            span: Span | None = start
            while span and span not in reached_from:
                reached_from[span] = start
                span = self.parent(span)
            if span and reached_from[span] is start:
                self._children[self._parents.pop(span)].remove(span)
                cuts[span] = None
        return cuts


def _proxy_above(span: Span, parent: Span, by_id: dict[tuple[str, str], Span]) -> Span | None:
    """A served hop that has looked past a proxy links to the proxy's span, which may be here after all."""
    is_served_hop = span.links and span.kind == "server" and keys.METHOD in span.attributes
    if not is_served_hop or parent.process == span.process:
        return None
    for link in span.links:
        linked = by_id.get((link.trace_id, link.id))
        if linked and linked.trace_id == span.trace_id and linked.process != span.process:
            return linked
    return None


def _roots_among(tops: list[Span]) -> list[Span]:
    """A span that is marked as the root is one, unless its trace has a span with no parent at all.

    Langfuse's SDK marks each span whose parent its filter has dropped, and those are orphans.
    """
    rooted = {span.trace_id for span in tops if span.parent_id is None}
    return [span for span in tops if span.parent_id is None or (span.is_root and span.trace_id not in rooted)]


def agent_name(span: Span) -> str:
    return str(span.attributes.get(keys.AGENT) or span.name.removeprefix("invoke_agent "))
