"""Figures over many traces: sessions by the hour, and each agent's calls, tokens and latency."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from math import ceil
from statistics import median
from typing import Any

from onetree.analysis.cost import Cost, cost_of
from onetree.analysis.deployment import release_of
from onetree.analysis.summary import first_session, local_time
from onetree.analysis.text import label
from onetree.analysis.tree import Tree
from onetree.tracing import keys
from onetree.tracing.conventions import number
from onetree.tracing.span import Span


@dataclass
class _Agent:
    first_start: int = 2**64
    failures: int = 0
    incomplete_calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: Cost = field(default_factory=Cost)
    latencies: list[float] = field(default_factory=list)
    first_tokens: list[float] = field(default_factory=list)
    first_chunks: list[float] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return {
            "calls": len(self.latencies),
            "failures": self.failures,
            "tokens": self.input_tokens + self.cached_tokens + self.output_tokens,
            "input_tokens": self.input_tokens,
            "cached_tokens": self.cached_tokens,
            "output_tokens": self.output_tokens,
            "incomplete_calls": self.incomplete_calls,
            **self.cost.as_json(),
            "latency_ms": _spread(self.latencies),
            "time_to_first_token_ms": _spread(self.first_tokens or self.first_chunks),
        }


def statistics(trees: Iterable[Tree], *, by_release: bool = False) -> dict[str, Any]:
    """What `onetree stats --json` prints. Only one of the trees need be in memory at a time."""
    agents = defaultdict[tuple[str, str], _Agent](_Agent)
    """By name and release. An agent counts under its own release, which need not be its caller's."""
    hours = defaultdict[Any, set[str]](set)
    traces = 0
    for tree in trees:
        traces += len(tree.traces)
        _add(tree, agents, by_release)
        for spans in tree.traces.values():
            session = first_session(spans)
            if session:
                hours[local_time(spans[0].start).replace(minute=0, second=0)].add(session)
    return {
        "traces": traces,
        "sessions": len(set().union(*hours.values())),
        **reduce(Cost.plus, (agent.cost for agent in agents.values()), Cost()).as_json(),
        "sessions_per_hour": [
            {"hour": hour.isoformat(), "sessions": len(hours[hour])} for hour in sorted(hours)
        ],
        "agents": _rows(agents, by_release),
    }


def _rows(agents: dict[tuple[str, str], _Agent], by_release: bool) -> list[dict[str, Any]]:
    """An agent's releases stand together, the oldest first."""
    rows = []
    for name, release in sorted(agents, key=lambda key: (key[0], agents[key].first_start)):
        row: dict[str, Any] = {"name": label(name)}
        if by_release:
            row["release"] = label(release) or None
        rows.append(row | agents[name, release].as_json())
    return rows


def _add(tree: Tree, agents: defaultdict[tuple[str, str], _Agent], by_release: bool) -> None:
    def agent_of(span: Span) -> _Agent:
        agent = agents[tree.agents[span], release_of(span) if by_release else ""]
        agent.first_start = min(agent.first_start, span.start)
        return agent

    for run in tree.agent_runs:
        agent = agent_of(run)
        agent.latencies.append(run.seconds * 1000)
        agent.failures += run.error is not None
    for span in tree.incomplete:
        agent_of(span).incomplete_calls += 1
        if span not in tree.counted:
            agent_of(span).cost = agent_of(span).cost.plus(cost_of(tree, [span]))
    for span, usage in tree.billed.items():
        agent = agent_of(span)
        agent.input_tokens += usage.fresh_input + usage.cache_write
        agent.cached_tokens += usage.cache_read
        agent.output_tokens += usage.output
        agent.cost = agent.cost.plus(cost_of(tree, [span]))
    for span in tree.spans:
        given = span.attributes
        if tree.roles.get(span) == "model":
            seconds = number(given.get("gen_ai.response.time_to_first_chunk"))
            if keys.FIRST_TOKEN_MS in given or seconds:
                agent_of(span).first_tokens.append(number(given.get(keys.FIRST_TOKEN_MS)) or seconds * 1000)
        elif span.kind == "server" and keys.FIRST_CHUNK_MS in given:
            agent_of(span).first_chunks.append(number(given[keys.FIRST_CHUNK_MS]))


def _spread(values: list[float]) -> dict[str, float] | None:
    """The median, and the 95th percentile by nearest rank."""
    if not values:
        return None
    return {"median": round(median(values), 1), "p95": round(sorted(values)[ceil(len(values) * 0.95) - 1], 1)}
