"""One thing that a check found."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from onetree.analysis.text import label
from onetree.tracing.span import Span

_MAX_SPANS = 100


@dataclass
class Finding:
    """A finding that concerns no span is dropped, so a check need not test for that."""

    code: str
    spans: Sequence[Span]
    message: str
    cause: str
    remedy: str
    is_fault: bool = True

    @property
    def severity(self) -> str:
        if self.is_fault:
            return "fault"
        return "warning"

    def as_json(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "severity": self.severity,
            "message": self.message,
            "cause": self.cause,
            "remedy": self.remedy,
            "span_count": len(self.spans),
            "spans": [
                {"trace_id": span.trace_id, "span_id": span.id, "name": label(span.name)}
                for span in self.spans[:_MAX_SPANS]
            ],
        }


def some(names: Iterable[object], limit: int = 4) -> str:
    """The first few distinct names, safe to print."""
    distinct = list(dict.fromkeys(names))
    named = ", ".join(label(name, 80) for name in distinct[:limit])
    if len(distinct) > limit:
        return f"{named} and {len(distinct) - limit:,} more"
    return named
