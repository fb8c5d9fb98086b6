"""Checks of a trace's shape: gaps, roots and noise."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from onetree.analysis.calls import TracedCall, calls
from onetree.analysis.checks import hops, remedies, splits
from onetree.analysis.checks.finding import Finding, some
from onetree.analysis.checks.remedies import Programs
from onetree.analysis.text import counted, label
from onetree.analysis.tree import Tree
from onetree.tracing import callers, keys
from onetree.tracing.policy.rules import Rule
from onetree.tracing.span import Span

_CHATTY = 100
"""So many spans of one name, if they are most of the spans, are noise that no rule knows."""


def left_out(tree: Tree) -> Iterator[Finding]:
    bare = [span for span in tree.spans if keys.ATTRIBUTES_LEFT_OUT in span.attributes]
    yield Finding(
        "no-attributes",
        bare,
        f"This download has no attributes for {counted(len(bare), 'span')}, so missing sides of calls, "
        "hidden failures, credentials and some noise cannot be judged.",
        "From 350 observations up, Langfuse leaves the metadata and the content out of a download.",
        "Set the LANGFUSE_ keys, and give the trace's URL in place of the file: "
        f"…/project/PROJECT/traces/{some(span.trace_id for span in bare[:1])}.",
        is_fault=False,
    )


def gaps(tree: Tree, nearby_spans: Callable[[], Iterable[Span]]) -> Iterator[Finding]:
    """What is missing from a trace, or is in it twice."""
    made = calls(tree)
    split = splits.split_calls(tree, made, nearby_spans)
    missing = [call for call in made if call.is_unanswered and call not in split]
    programs = Programs([*tree.spans, *split.values()])

    if tree.orphans:
        yield _orphans(tree, [call for call in missing if call.error is not None], programs)
    yield splits.split_trace(split, programs)
    yield hops.spread_tasks(tree, nearby_spans)
    yield hops.missing_side(missing, made)
    yield from hops.doubled(tree)
    yield from hops.untraced_agents(tree, made, programs)


def _orphans(tree: Tree, broken: list[TracedCall], programs: Programs) -> Finding:
    orphans = tree.orphans
    rooted = {root.trace_id for root in tree.roots}
    owners = some(span.service for span in orphans)
    owner = programs.of(orphans[0])
    if {call.client.trace_id for call in broken} & {span.trace_id for span in orphans}:
        cause = (
            f"The process of {owners} was probably killed or crashed: spans still open are never exported."
        )
        remedy = f"Look in its log for why it stopped. {remedies.for_lost_spans(owner)}"
    elif any(span.trace_id not in rooted for span in orphans):
        cause = (
            "The root is missing too. The process that began the trace was killed, is still at work, "
            "or exports elsewhere."
        )
        remedy = "Check again when it has ended, with the spans of every process. "
        remedy += remedies.for_lost_spans(owner)
    else:
        cause = (
            "A filter or a sampler dropped the parents after their ids were in use, as the default filter of "
            "Langfuse's SDK does. Or a process was killed while they were open."
        )
        remedy = remedies.for_dropped_parents(owner)
    message = (
        f"The parent is missing for {counted(len(orphans), 'span')} of {owners}. "
        f"The gap is at {some(span.parent_id for span in orphans)}."
    )
    return Finding("orphans", orphans, message, cause, remedy)


def roots(tree: Tree) -> Iterator[Finding]:
    per_trace = Counter(root.trace_id for root in tree.roots)
    crowded = [root for root in tree.roots if per_trace[root.trace_id] > 1]
    if any(root.parent_id for root in crowded):
        cause = (
            "A caller sent one traceparent several times. Its own spans are not here, and nothing showed "
            "that it is traced, so each call was marked as a root."
        )
        remedy = (
            "Have the caller export to the same place, and send session.id in baggage or "
            f"`tracestate: {callers.TRACE_STATE}`."
        )
    else:
        cause = "A trace id was reused or set by hand, or the span that held them together was dropped."
        remedy = (
            "Open one span around the whole request, and keep it. Pass on traceparent, not only the trace id."
        )
    yield Finding(
        "several-roots",
        crowded,
        f"{len(crowded):,} roots share {counted(len({root.trace_id for root in crowded}), 'trace')}.",
        cause,
        remedy,
    )
    yield Finding(
        "cycle",
        list(tree.cycles),
        f"The parents form {counted(len(tree.cycles), 'ring')}: a span is its own ancestor.",
        "Span ids were reused, for instance by a seeded random generator, or rewritten on the way.",
        "Let the SDK make the ids. `onetree clean` cuts each ring open.",
    )


def noise(tree: Tree, dropped: Mapping[Span, Rule]) -> Iterator[Finding]:
    useful = {span.trace_id for span in tree.spans if span not in dropped}
    by_library = defaultdict(list)
    strays = []
    programs = Programs(dropped)
    for span in dropped:
        if span.trace_id in useful or len(tree.traces[span.trace_id]) > 10:
            by_library[span.scope].append(span)
        else:
            strays.append(span)
    for scope, spans in sorted(by_library.items(), key=lambda item: -len(item[1])):
        yield Finding(
            "noise",
            spans,
            f"{_library(scope)} makes {counted(len(spans), 'span')} of noise, of {len(tree.spans):,} in all.",
            f"It traces its plumbing. The rules for it: {some(dropped[span].label for span in spans)}.",
            "This trace is raw on purpose: ask without --raw."
            if keys.RAW in spans[0].attributes
            else f"{remedies.for_noise(programs.of(spans[0]))} `onetree clean` shows the result.",
        )
    yield Finding(
        "stray-traces",
        strays,
        f"{counted(len({span.trace_id for span in strays}), 'trace')} of nothing but noise, "
        f"from {some(_library(span.scope) for span in strays)}.",
        f"Nobody asked a question there. The rules for it: {some(dropped[span].label for span in strays)}.",
        remedies.joined(remedies.for_noise(programs.of(span)) for span in strays[:100]),
        is_fault=False,
    )
    rest = [span for span in tree.spans if span not in dropped]
    kinds = Counter((span.scope, span.name) for span in rest if span not in tree.roles)
    for (scope, name), count in kinds.most_common(1):
        if count >= _CHATTY and count * 2 > len(rest):
            yield Finding(
                "noise",
                [span for span in rest if (span.scope, span.name) == (scope, name)],
                f"{_library(scope)} makes {count:,} spans called {label(name, 80)}, and no rule drops them.",
                "It may trace each chunk, poll or query.",
                f'If they are noise, add drop("…", scope={label(scope)!r}, name={label(name, 80)!r}).',
                is_fault=False,
            )


def _library(scope: str) -> str:
    return label(scope, 80) or "An unnamed library"
