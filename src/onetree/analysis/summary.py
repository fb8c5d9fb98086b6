"""A trace in a few words: its question, its answer and its state."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from onetree.analysis.calls import is_whole
from onetree.analysis.spans import Span
from onetree.analysis.text import outcome
from onetree.analysis.tree import Tree
from onetree.tracing import keys
from onetree.tracing.conventions import parsed

_HOLD_TEXT = (
    "messages",
    "new_message",
    "kwargs",
    "contents",
    "parts",
    "content",
    "text",
    "user",
    "assistant",
)
_ADDED_BY_ADK = "For context:"
"""ADK puts what other agents did after the user's text, or in further parts, each starting like this."""


def question(span: Span) -> str:
    said = _said(span, keys.INPUT, keys.INPUT_MESSAGES, ("gen_ai.user.message", "data.input"))
    said = said or _last_text(parsed(span.attributes.get("gcp.vertex.agent.llm_request")))
    return said.partition(f"\n{_ADDED_BY_ADK}")[0]


def answer(span: Span) -> str:
    return _said(span, keys.OUTPUT, keys.OUTPUT_MESSAGES, ("gen_ai.choice", "data.output"))


def first_question(spans: Iterable[Span]) -> str:
    return next(filter(None, map(question, spans)), "")


def first_answer(spans: Iterable[Span]) -> str:
    """Of spans that come parents first, so that it is the answer that the user got."""
    return next(filter(None, map(answer, spans)), "")


def task_state(span: Span) -> str:
    """Such as "completed" or "input-required", on a hop span."""
    return str(span.attributes.get(keys.STATE, "")).lower().removeprefix("task_state_").replace("_", "-")


def state(tree: Tree) -> str:
    """A failed task or tool makes the trace an error, even if the parent then answered politely."""
    hops = [span for span in tree.spans if keys.METHOD in span.attributes]
    if not is_whole(tree):
        return "incomplete"
    outcomes = {outcome(span) for span in (*tree.roots, *hops, *tree.roles)}
    waiting = {task_state(span) for span in hops[-1:]} & {"input-required", "auth-required"}
    return next((word for word in ("error", "cancelled") if word in outcomes), min(waiting, default="ok"))


def local_time(nanoseconds: int) -> datetime:
    return datetime.fromtimestamp(nanoseconds // 10**9).astimezone()


def _said(span: Span, plain: str, messages: str, event_names: tuple[str, ...]) -> str:
    given = span.attributes
    if text := given.get(plain):
        return _last_text(parsed(text)) or str(text)
    holders = [
        event.attributes for event in span.events if event.name in event_names or messages in event.attributes
    ]
    last = holders[-1] if holders else given
    if holders and (monocle := last.get("input") or last.get("response")):
        said = monocle[-1] if isinstance(monocle, list) else monocle
        return _last_text(parsed(said)) or str(said)
    return _last_text(parsed(last.get(messages) or last.get("content") or last.get("message")))


def _last_text(value: Any) -> str:
    """The text of the last message that has one, in the shapes that frameworks give to messages."""
    stack = [value]
    while stack:
        match found := stack.pop():
            case str() if found.strip() and not found.startswith(_ADDED_BY_ADK):
                return found
            case list():
                stack += found
            case dict():
                stack += [found.get(key) for key in _HOLD_TEXT]
    return ""
