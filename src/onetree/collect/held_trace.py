"""Decides whether a trace's waiting spans may leave, and which of them. It reads no group's body.

A span's result depends on its ancestors (its parent, its session) and on what is inside it (its tokens), and
OTLP has no sign that a trace is complete. So spans wait until their trace has its root and no gap.
"""

from collections.abc import Sequence

from onetree.collect.groups import Group
from onetree.tracing.span import Span

MAX_PART = 16_000_000
"""A trace with more bytes of waiting spans leaves in parts. A part takes about three times that in memory."""
_SPAN_OVERHEAD = 700


class HeldTrace:
    def __init__(self, trace_id: bytes, groups: Sequence[Group]) -> None:
        self.id = trace_id
        self.groups = groups
        self.waiting = [group for group in groups if group.is_waiting]
        self.is_raw = any(group.source == "raw" for group in groups)
        self.has_root = any(group.has_root for group in groups)
        self.has_content_off = any(group.is_content_off for group in groups)
        self.parent_ids = set[str]().union(*(group.parent_ids for group in groups))
        self.spans: dict[int, list[Span]] = {}
        """The spans that matter, by their group's id."""
        self.parents: dict[str, str | None] = {}
        """The id of the parent that each of those came with."""
        self._find_spans()

    @property
    def is_ready(self) -> bool:
        """Whether the waiting spans have nothing to wait for."""
        if not any(map(self._waits_for_ancestors, self.waiting)):
            return True
        missing = self.parent_ids - self.parents.keys()
        has_gap = any(group.parent_ids & missing for group in self.waiting if not group.is_marked)
        return self.has_root and not has_gap

    def next_part(self) -> list[Group]:
        """The waiting groups, or as many of them as can be cleaned at once."""
        part = []
        room = MAX_PART
        for group in self.waiting:
            if room < 0:
                break
            part.append(group)
            room -= len(self.spans[group.id]) * (group.body_size + _SPAN_OVERHEAD)
        return part

    def _waits_for_ancestors(self, group: Group) -> bool:
        if self.has_content_off and not group.is_content_off:
            return True  # Only they tell whether content is off for these spans too.
        return group.needs_ancestors and not self.is_raw

    def _find_spans(self) -> None:
        """Most spans are noise with nothing inside, and are dropped here."""
        with_children = set(map(bytes.fromhex, self.parent_ids))
        for group in self.groups:
            wanted = None
            # A root may tell the session, even if it is noise.
            if group.is_noise and not (self.is_raw or group.has_root or group.is_content_off):
                wanted = with_children
            self.spans[group.id] = []
            for span in group.spans(wanted):
                # Of a span that was sent to the collector twice, the first copy counts.
                if span.id not in self.parents:
                    self.parents[span.id] = span.parent_id
                    self.spans[group.id].append(span)
