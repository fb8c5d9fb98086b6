"""Finds the model calls that two libraries report side by side, and not one inside the other.

A framework's instrumentor that works by callbacks does not make its span the current one. So the span of the
model's SDK hangs from whatever was current before: an ancestor of the framework's span, or nothing at all.
"""

from collections import deque
from dataclasses import dataclass

from onetree.tracing.span import Span
from onetree.tracing.usage import Usage

_MAX_SIZES = 1000
_MAX_CALLS_OF_ONE_SIZE = 32


@dataclass(slots=True)
class _Call:
    span_id: str
    parent_id: str | None
    ancestors: tuple[str, ...]
    start: int
    end: int
    output: int
    response_id: object
    scopes: list[str]
    """The libraries that have reported it."""

    def is_same_as(self, other: "_Call") -> bool:
        if other.scopes[0] in self.scopes or other.start >= self.end or self.start >= other.end:
            return False
        # OpenLLMetry counts one token too many in a stream of Anthropic's, but has the response's id.
        has_same_id = bool(self.response_id) and self.response_id == other.response_id
        if self.output != other.output and not has_same_id:
            return False
        if self.span_id in other.ancestors or other.span_id in self.ancestors:
            return False
        return self._hangs_beside(other) or other._hangs_beside(self)

    def _hangs_beside(self, other: "_Call") -> bool:
        return self.parent_id is None or self.parent_id in other.ancestors


class RecentCalls:
    """The model calls that were counted last. It keeps none of their content."""

    def __init__(self) -> None:
        self._by_size: dict[tuple[int, str, str], deque[_Call]] = {}

    def is_new(self, span: Span, usage: Usage, ancestors: tuple[str, ...]) -> bool:
        """Remember an ended call. It is not new if another library of its process has reported it."""
        response_id = span.attributes.get("gen_ai.response.id")
        call = _Call(span.id, span.parent_id, ancestors, span.start, span.end, usage.output, response_id, [])
        call.scopes.append(span.scope)
        size = (usage.input, *span.process)
        if size not in self._by_size:
            if len(self._by_size) >= _MAX_SIZES:
                del self._by_size[next(iter(self._by_size))]
            self._by_size[size] = deque(maxlen=_MAX_CALLS_OF_ONE_SIZE)
        for earlier in self._by_size[size]:
            if earlier.is_same_as(call):
                earlier.scopes.append(span.scope)
                return False
        self._by_size[size].append(call)
        return True
