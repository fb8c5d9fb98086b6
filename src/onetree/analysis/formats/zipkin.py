"""Undoes two habits of Zipkin's, which also outlive a conversion to another format.

A client and the server that it calls may report under one span id, and either may report in several parts.
"""

from collections import defaultdict
from hashlib import blake2b

from onetree.tracing.span import Span


def one_span_for_each_id(spans: list[Span]) -> list[Span]:
    if len({span.id for span in spans}) == len(spans) and all(span.end for span in spans):
        return spans
    reports: defaultdict[tuple[str, str], list[Span]] = defaultdict(list)
    for span in spans:
        reports[span.trace_id, span.id].append(span)
    joined: list[Span] = []
    servers: dict[tuple[str, str | None, str], Span] = {}
    for (trace_id, span_id), parts in reports.items():
        serving = {part.service for part in parts if part.kind == "server"}
        calling = [
            p for p in parts if p.kind == "client" or (p.kind != "server" and p.service not in serving)
        ]
        joined.append(_joined(calling or parts))
        for service in sorted(serving) if calling else ():
            server = _joined([part for part in parts if part.service == service and part not in calling])
            servers[trace_id, span_id, service] = server
            server.id = blake2b(ascii((span_id, service)).encode(), digest_size=8).hexdigest()
            server.parent_id = span_id
    for span in joined:
        above = servers.get((span.trace_id, span.parent_id, span.service))
        if above:
            span.parent_id = above.id
    joined += servers.values()
    _give_times(joined)
    return joined


def _joined(parts: list[Span]) -> Span:
    """The last part that has a time, with all that only the others have."""
    *others, whole = sorted(parts, key=lambda part: bool(part.end))
    for part in others:
        whole.name = whole.name or part.name
        whole.parent_id = whole.parent_id or part.parent_id
        if whole.kind == "internal":
            whole.kind = part.kind
        if whole.error is None:
            whole.error = part.error
        whole.attributes = part.attributes | whole.attributes
        whole.end = max(whole.end, part.end)
        known = {event[:2] for event in whole.events}
        whole.events += tuple(event for event in part.events if event[:2] not in known)
    return whole


def _give_times(spans: list[Span]) -> None:
    """A span that no part gave a time takes none, at the start of its parent or else of its trace."""
    starts: dict[tuple[str, str | None], int] = {}
    for span in spans:
        if span.end:
            starts[span.trace_id, span.id] = span.start
            starts[span.trace_id, None] = min(starts.get((span.trace_id, None), span.start), span.start)
    for span in spans:
        if not span.end and not span.start:
            first = starts.get((span.trace_id, None), 0)
            span.start = span.end = starts.get((span.trace_id, span.parent_id), first)
