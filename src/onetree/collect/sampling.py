"""Chooses the traces that are sent on. The choice depends on the spans alone, so all collectors agree."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

from onetree.analysis import summary
from onetree.analysis.text import outcome
from onetree.analysis.tree import Tree
from onetree.tracing import keys
from onetree.tracing.span import Span

_BAD_STATES = ("failed", "rejected", "canceled")


@dataclass(frozen=True)
class Sampling:
    share: float = 1
    """Of the traces that went well."""
    slower_than: float = math.inf
    """In seconds."""

    def chooses(self, spans: Sequence[Span]) -> bool:
        """`spans` are all that is known of one trace."""
        if self.share >= 1 or any(map(_went_wrong, spans)):
            return True
        # A span without a time has zeros.
        starts = [span.start for span in spans if span.start]
        if starts and (max(span.end for span in spans) - min(starts)) / 1e9 > self.slower_than:
            return True
        sessions = (span.session for span in Tree(spans).downwards if span.session)
        name = next(sessions, spans[0].trace_id)
        return int.from_bytes(sha256(name.encode()).digest()[:8]) < self.share * 2**64


def _went_wrong(span: Span) -> bool:
    """A failure or a cancellation."""
    if outcome(span) or keys.ERROR_TYPE in span.attributes:
        return True
    return summary.task_state(span) in _BAD_STATES
