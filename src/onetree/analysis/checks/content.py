"""Checks of what spans say: tokens, names, failures and credentials."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from onetree.analysis.calls import is_server
from onetree.analysis.checks.finding import Finding, some
from onetree.analysis.text import counted, redactor
from onetree.analysis.tree import Tree, agent_name
from onetree.tracing import keys
from onetree.tracing.a2a_wire import states
from onetree.tracing.policy.redaction import MASK, is_credential, may_hold_secret
from onetree.tracing.span import Span

# Strands' stock tool hands the model the whole task, as JSON inside JSON or as Python prints it.
_FAILED_TASK = re.compile(r"""state\\*["']: ?(?:\\*["']|<TaskState\.)(?:failed|rejected|TASK_STATE_FAILED)""")
_BATCH = 200


def tokens(tree: Tree) -> Iterator[Finding]:
    reported = tree.reported
    again = [span for span in reported if reported[span] != tree.counted.get(span)]
    if not again:
        return
    yield Finding(
        "tokens-twice",
        again,
        f"Tokens are counted twice: all spans add up to {sum(reported.values()):,}, "
        f"but the model calls used {tree.tokens:,}.",
        "Two libraries report each model call, or an agent's span repeats its calls' usage: "
        f"{some(span.scope or span.name for span in again)}.",
        "Keep usage on one span per model call. onetree.setup() and `onetree clean` do that.",
    )
    below = Counter[Span | None]()
    for span in reversed(tree.downwards):
        if span in below or span in tree.counted:
            below[tree.parent(span)] += below[span] + tree.counted.get(span, 0)
    grown = [span for span in again if not span.is_model_call and reported[span] > below[span] > 0]
    if grown:
        yield Finding(
            "tokens-accumulated",
            grown,
            f"Tokens accumulate: {some([grown[0].name])} reports {reported[grown[0]]:,}, "
            f"but its model calls used {below[grown[0]]:,}.",
            "One agent object answers several questions, and reports its total since it was made.",
            "Count model spans only, or make an agent for each question.",
        )


def incomplete_tokens(tree: Tree) -> Iterator[Finding]:
    spans = list(tree.incomplete)
    yield Finding(
        "tokens-incomplete",
        spans,
        f"The total of {counted(tree.tokens, 'token')} is incomplete. It is in doubt for "
        f"{counted(len(spans), 'call')}: {some(span.name for span in spans)}.",
        f"Their counts cannot be read, or contradict each other: {some(tree.incomplete.values(), 2)}.",
        f"Have the library write {keys.INPUT_TOKENS}, with the cache, and {keys.OUTPUT_TOKENS}, "
        "with the reasoning. If attributes were dropped, raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT.",
    )


def namesakes(tree: Tree) -> Iterator[Finding]:
    """Agents in different processes of one trace need services and names of their own."""
    by_service: dict[tuple[str, str], dict[str, Span]] = defaultdict(dict)
    by_name: dict[tuple[str, str], dict[str, Span]] = defaultdict(dict)
    servers: dict[Span, Span | None] = {}
    places = defaultdict(set)
    for run in tree.agent_runs:
        by_service[run.trace_id, run.service].setdefault(agent_name(run), run)
        by_name[run.trace_id, agent_name(run)].setdefault(run.service, run)
        places[run.trace_id, run.service].add((run.process, tree.nearest(run, is_server, servers)))
    shared = [
        run
        for key, runs in by_service.items()
        if len(places[key]) > 1 and (len(runs) > 1 or key[1].startswith(("unknown", "strands-agents")))
        for run in runs.values()
    ]
    yield Finding(
        "same-name",
        shared,
        f"Agents cannot be told apart: {some(map(agent_name, shared))} all run as the service "
        f"{some(run.service for run in shared)}.",
        "service.name is the framework's default, so their model and tool spans look alike.",
        "Give each process its agent's name: onetree.setup(name), or OTEL_SERVICE_NAME.",
    )
    alike = [run for runs in by_name.values() if len(runs) > 1 for run in runs.values()]
    yield Finding(
        "same-name",
        alike,
        f"Agents cannot be told apart: those of {some(run.service for run in alike)} are all called "
        f"{some(map(agent_name, alike))}.",
        "They have the framework's default name, and Langfuse's graph merges spans of one name.",
        "Name each agent, as in Agent(name=…).",
    )


def hidden_failures(tree: Tree) -> Iterator[Finding]:
    def is_holder(span: Span) -> bool:
        return span in tree.roles or keys.METHOD in span.attributes or is_server(span)

    holders: dict[Span, Span | None] = {}
    hiding: dict[Span, None] = {}
    for span in tree.downwards:
        role = tree.roles.get(span)
        if not role and keys.STATE not in span.attributes:
            continue
        parent = tree.parent(span)
        above = parent and tree.nearest(parent, is_holder, holders)
        if _task_failed(span):
            hiding[span] = None
            if (
                above
                and tree.roles.get(above) != "agent"
                and (span.kind == "server") == (above not in tree.roles)
            ):
                hiding[above] = None
        elif role == "agent" and span.error is not None and above and is_server(above):
            # A request that ended before its task did could not have known of the failure.
            if keys.STATE not in above.attributes and above.end >= span.end:
                hiding[above] = None
        elif role == "tool" and "a2a" in span.name and _quotes_failed_task(tree, span):
            hiding[span] = None
    spans = [span for span in hiding if span.error is None and not span.attributes.get(keys.CANCELLED)]
    yield Finding(
        "hidden-failure",
        spans,
        f"A task failed, but {counted(len(spans), 'span')} around it reported success.",
        "A failed A2A task is HTTP 200, and stock clients and tools look no further.",
        "onetree's hop spans read the task's state. In your tool, return an error when the task has failed.",
    )


def _task_failed(span: Span) -> bool:
    state = span.attributes.get(keys.STATE)
    asked_only = span.attributes.get(keys.METHOD) in ("GetTask", "ListTasks")
    return bool(state) and not asked_only and states.read_state(state) in states.FAILURES


def _quotes_failed_task(tree: Tree, tool: Span) -> bool:
    if any(keys.STATE in child.attributes for child in tree.children(tool)):
        # The hop span has the task's state, and this result is only an answer's text.
        return False
    return any(_FAILED_TASK.search(text) for _, text in _texts(tool))


def credentials(tree: Tree) -> Iterator[Finding]:
    places: dict[Span, list[str]] = {}
    resources = {id(span.resource): span for span in tree.spans}
    for first in range(0, len(tree.spans), _BATCH):
        texts = {
            span: _texts(span, with_resource=resources[id(span.resource)] is span)
            for span in tree.spans[first : first + _BATCH]
        }
        distinct = set().union(*texts.values())
        # One search of many texts takes a fraction of the time of one search for each.
        suspect = may_hold_secret("\n\0\n".join(text for _, text in distinct))
        leaks = {
            (key, text)
            for key, text in distinct
            if is_credential(key, text) or (suspect and _has_secret(text))
        }
        for span, own in texts.items():
            if not leaks.isdisjoint(own):
                places[span] = sorted(key for key, _ in own & leaks)
    yield Finding(
        "credentials",
        list(places),
        f"Credentials are in {counted(len(places), 'span')}, "
        f"under {some(key for found in places.values() for key in found)}.",
        "A header, an address, a prompt or a tool's result was recorded as it was.",
        "Revoke them. onetree.setup() masks credentials before export, and `onetree clean` does in a file.",
    )


def _has_secret(text: str) -> bool:
    return redactor().mask(text).count(MASK) > text.count(MASK)


def _texts(span: Span, with_resource: bool = False) -> set[tuple[str, str]]:
    """Every text of a span, with the key that it is under."""
    found = {("the name", span.name)}
    stack: list[tuple[str, Any]] = [*span.attributes.items()]
    if span.error or span.events or span.links or with_resource:
        stack += [("the status", span.error), ("", span.resource if with_resource else None)]
        stack += [("an event", [event.name, event.attributes]) for event in span.events]
        stack += [("a link", link.attributes) for link in span.links]
    # The loop appends to the list that it walks.
    for key, value in stack:
        if isinstance(value, str):
            found.add((key, value))
        elif isinstance(value, list):
            stack += [(key, item) for item in value]
        elif isinstance(value, dict):
            stack += value.items()
    return found
