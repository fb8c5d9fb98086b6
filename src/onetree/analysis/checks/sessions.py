"""Checks that each trace is in one session, with all its spans."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from onetree.analysis.checks import remedies
from onetree.analysis.checks.finding import Finding, some
from onetree.analysis.checks.remedies import Programs
from onetree.analysis.text import counted
from onetree.analysis.tree import Tree
from onetree.tracing import keys
from onetree.tracing.span import Span

_MEND_THE_SPLIT = "Mend the split trace first: the session travels with the trace."


def sessions(tree: Tree, cut_off: Collection[str]) -> Iterator[Finding]:
    """`cut_off` has the ids of the traces that are the far side of a split call."""
    torn: dict[str, list[Span]] = {}
    partly = list[Span]()
    without = list[Span]()
    for trace_id in dict.fromkeys(span.trace_id for span in tree.roles):
        spans = tree.traces[trace_id]
        by_session = defaultdict(list)
        for span in spans:
            by_session[span.session].append(span)
        bare = by_session.pop("", [])
        if len(by_session) > 1:
            torn[trace_id] = [members[0] for members in by_session.values()]
        meant = any(keys.SESSION in s.attributes or "langfuse.session.id" in s.attributes for s in spans)
        if meant:
            partly += bare
        else:
            without += bare
    if not (torn or partly or without):
        return
    programs = Programs(tree.spans)
    # The process in which a question begins is the one to name its session.
    askers = {root.trace_id: root.process for root in tree.roots}

    def remedy(spans: list[Span], *, is_set: bool) -> str:
        owners = {(span.trace_id, span.process): span for span in spans}
        steps = []
        for (trace_id, owner), span in owners.items():
            is_asker = askers.get(trace_id, owner) == owner
            if not is_asker and not is_set:
                continue
            if trace_id in cut_off:
                steps.append(_MEND_THE_SPLIT)
            else:
                steps.append(
                    remedies.for_session(programs.of(span), is_set_by_caller=is_set and not is_asker)
                )
        return remedies.joined(steps)

    firsts = [span for spans in torn.values() for span in spans]
    strays = [span for spans in torn.values() for span in spans[1:]]
    yield Finding(
        "conflicting-sessions",
        firsts,
        f"{counted(len(torn), 'trace')} in several sessions: {some(span.session for span in firsts)}.",
        "An agent sets a session of its own, as fixed trace_attributes do, "
        "or takes its contextId because no session reached it.",
        remedies.joined(remedies.for_own_session(programs.of(span)) for span in strays),
    )
    yield Finding(
        "missing-session",
        partly,
        f"The session is missing on {counted(len(partly), 'span')}, though others of the trace have it.",
        "Only the framework's spans get it, or it does not cross a hop. Langfuse inherits nothing.",
        remedy(partly, is_set=True),
    )
    yield Finding(
        "missing-session",
        without,
        f"There is no session on {counted(len(without), 'span')}.",
        "Nothing sets session.id, so the turns of a conversation cannot be shown or added up together.",
        remedy(without, is_set=False),
        is_fault=False,
    )
