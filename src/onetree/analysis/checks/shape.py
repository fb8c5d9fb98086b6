"""Checks of a trace's shape: gaps, roots and noise."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from onetree.analysis.calls import Call, address, calls, is_server
from onetree.analysis.checks.finding import Finding, some
from onetree.analysis.spans import Span
from onetree.analysis.text import counted, label
from onetree.analysis.tree import Tree, process
from onetree.tracing import keys
from onetree.tracing.rules import Rule, url_path

_MESSAGE_ID = "a2a.message.id"
_CHATTY = 100
"""So many spans of one name, if they are most of the spans, are noise that no rule knows."""
_SHUT_DOWN = "Stop agents with SIGTERM, not SIGKILL, and call onetree.shutdown() in the server's lifespan."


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


def gaps(tree: Tree, neighbours: Callable[[], Iterable[Span]]) -> Iterator[Finding]:
    one_sided = [call for call in calls(tree) if not call.other_side]
    unanswered = [call for call in one_sided if call.is_unanswered]
    elsewhere = _Entries([*tree.roots, *(Tree(neighbours()).roots if unanswered else ())])
    split = {call: found for call in one_sided if (found := elsewhere.take(call))}
    missing = [call for call in unanswered if call not in split]
    broken = [call for call in missing if call.error is not None]

    yield _orphans(tree, broken)
    yield Finding(
        "split-trace",
        [span for call, found in split.items() for span in (call.client, found)],
        f"The other side of {counted(len(split), 'call')} is in another trace: "
        f"{some(found.trace_id for found in split.values())}.",
        "The caller sent no traceparent header, a proxy removed it, or the server did not read it.",
        "Call onetree.setup() in both processes, and onetree.instrument_app(app) on the outermost app.",
    )
    peers = some(call.peer for call in missing)
    yield Finding(
        "missing-side",
        [call.client for call in missing],
        f"The other side of {counted(len(missing), 'call')} is missing: to {peers}.",
        f"The call broke off, so the process of {some(call.peer for call in broken)} was probably killed or "
        "crashed before its open spans could end. Or it is still at work."
        if broken
        else "The callee is not traced, exports elsewhere, had its server span filtered out, or was killed.",
        f"Look in its log for why it stopped. {_SHUT_DOWN}"
        if broken
        else "Restart it with the same export settings. If it is not traced, "
        "call onetree.setup() and onetree.instrument_app(app) there.",
    )


def _orphans(tree: Tree, broken: list[Call]) -> Finding:
    orphans, rooted = tree.orphans, {root.trace_id for root in tree.roots}
    owners = some(span.service for span in orphans)
    if {call.client.trace_id for call in broken} & {span.trace_id for span in orphans}:
        cause = (
            f"The process of {owners} was probably killed or crashed: spans still open are never exported."
        )
        remedy = f"Look in its log for why it stopped. {_SHUT_DOWN}"
    elif any(span.trace_id not in rooted for span in orphans):
        cause = (
            "The root is missing too. The process that began the trace was killed, is still at work, "
            "or exports elsewhere."
        )
        remedy = f"Check again when it has ended, with the spans of every process. {_SHUT_DOWN}"
    else:
        cause = (
            "A filter or a sampler dropped the parents after their ids were in use, as the default filter of "
            "Langfuse's SDK does. Or a process was killed while they were open."
        )
        remedy = "Drop spans with onetree's rules, which give their children to the nearest kept span."
    message = (
        f"The parent is missing for {counted(len(orphans), 'span')} of {owners}. "
        f"The gap is at {some(span.parent_id for span in orphans)}."
    )
    return Finding("orphans", orphans, message, cause, remedy)


class _Entries:
    """Roots that may be the served side of a call in another trace."""

    def __init__(self, roots: list[Span]) -> None:
        entries = (root for root in roots if root.kind == "server" or root.role == "agent")
        self._roots = sorted(entries, key=lambda root: root.start)
        self._by_message = {str(root.attributes.get(_MESSAGE_ID)): root for root in self._roots}
        self._taken: set[Span] = set()

    def take(self, call: Call) -> Span | None:
        client = call.client
        first = bisect_left(self._roots, client.start, key=lambda root: root.start)
        during = [root for root in self._roots[first : first + 20] if root.start <= client.end]
        same_message = self._by_message.get(str(client.attributes.get(_MESSAGE_ID, "")))
        for root in [same_message] if same_message else (root for root in during if _could_serve(root, call)):
            if root.trace_id != client.trace_id and root not in self._taken:
                self._taken.add(root)
                return root
        return None


def _could_serve(root: Span, call: Call) -> bool:
    asked, served = call.client.attributes, root.attributes
    if _MESSAGE_ID in asked and _MESSAGE_ID in served:
        return False
    if call.protocol == "MCP":
        return all(asked.get(key) == served.get(key) for key in ("mcp.method.name", "jsonrpc.request.id"))
    if is_server(root) and address(call.client) and address(root):
        same_port = address(root).partition(":")[2] == address(call.client).partition(":")[2]
        return same_port and (url_path(asked) or "/") == (url_path(served) or "/")
    return call.is_unanswered and process(root) != process(call.client)


def roots(tree: Tree) -> Iterator[Finding]:
    per_trace = Counter(root.trace_id for root in tree.roots)
    crowded = [root for root in tree.roots if per_trace[root.trace_id] > 1]
    yield Finding(
        "several-roots",
        crowded,
        f"{len(crowded):,} roots share {counted(len({root.trace_id for root in crowded}), 'trace')}.",
        "A trace id was reused or set by hand, or the span that held them together was dropped.",
        "Open one span around the whole request, and keep it. Pass on traceparent, not only the trace id.",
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
    by_library, strays = defaultdict(list), []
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
            else "With onetree.setup() they are never created. `onetree clean` shows the result.",
        )
    yield Finding(
        "stray-traces",
        strays,
        f"{counted(len({span.trace_id for span in strays}), 'trace')} of nothing but noise, "
        f"from {some(_library(span.scope) for span in strays)}.",
        f"Nobody asked a question there. The rules for it: {some(dropped[span].label for span in strays)}.",
        "With onetree.setup() they are never created.",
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
