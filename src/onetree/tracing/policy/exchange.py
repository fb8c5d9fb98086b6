"""Finds the question and the answer for an agent that records neither, as those of Google's ADK."""

from onetree.tracing import keys
from onetree.tracing.policy.messages import LANGFUSE_INPUT, LANGFUSE_OUTPUT, answer_of, question_of
from onetree.tracing.span import Span


class Exchange:
    """The first and the last call below one top span, to a model or to another agent."""

    __slots__ = ("_first", "_last")

    def __init__(self) -> None:
        self._first: Span | None = None
        self._last: Span | None = None

    def note(self, ended: Span) -> None:
        is_message = ended.kind == "client" and keys.METHOD in ended.attributes
        has_text = keys.INPUT in ended.attributes or keys.OUTPUT in ended.attributes
        if not (is_message and has_text) and not ended.is_model_call:
            return
        if not self._first or ended.start < self._first.start:
            self._first = ended
        if not self._last or ended.end >= self._last.end:
            self._last = ended

    def complete(self, root: Span) -> None:
        """Give the root what it lacks. Messages are parsed only then."""
        if self._first and _may_copy(self._first, root, keys.INPUT, LANGFUSE_INPUT):
            _set_text(root, keys.INPUT, question_of(self._first))
        has_answered = root.error is None and not root.attributes.get(keys.CANCELLED)
        if has_answered and self._last and _may_copy(self._last, root, keys.OUTPUT, LANGFUSE_OUTPUT):
            _set_text(root, keys.OUTPUT, answer_of(self._last))


def _may_copy(call: Span, root: Span, *own_keys: str) -> bool:
    """Content may be off for a part of the root's work only."""
    return root.attributes.keys().isdisjoint(own_keys) and not call.attributes.get(keys.CONTENT_OFF)


def _set_text(root: Span, key: str, text: str) -> None:
    if text.strip():
        root.attributes[key] = text.strip()
