"""Corrects what agent frameworks write on a span. It needs no other span, and can be done twice."""

import math
import re
from typing import Any

from onetree.tracing import keys
from onetree.tracing.conventions import operation
from onetree.tracing.policy import messages
from onetree.tracing.span import Span

_CANCELLATIONS = ("asyncio.exceptions.CancelledError", "asyncio.CancelledError")
_CONTROL_FLOW = re.compile(
    r"(langgraph\.errors\.)?(GraphInterrupt|NodeInterrupt|ParentCommand|GraphBubbleUp)\b"
    r"|(pydantic_ai\.exceptions\.)?(ApprovalRequired|CallDeferred)\b"
)
"""With these exceptions a framework pauses for a person, or hands over to another agent."""
_FIRST_CHUNK = "gen_ai.response.time_to_first_chunk"


def correct(span: Span) -> None:
    _correct_status(span)
    attributes = span.attributes
    seconds = attributes.get(_FIRST_CHUNK)
    if isinstance(seconds, float) and math.isfinite(seconds * 1000):
        attributes.setdefault(keys.FIRST_TOKEN_MS, round(seconds * 1000))

    if messages.PYDANTIC_AI_MESSAGES in attributes:
        _add_pydantic_ai_question_and_answer(attributes)
    kind = operation(span.original_name, attributes)
    if kind in ("invoke_agent", "invoke_workflow"):
        _replace_by_plain_text(attributes, keys.INPUT_MESSAGES, keys.INPUT)
        _replace_by_plain_text(attributes, keys.OUTPUT_MESSAGES, keys.OUTPUT)
    elif kind == "execute_event_loop_cycle":  # Its `chat` span has the same history.
        attributes.pop(keys.INPUT_MESSAGES, None)
    elif kind == "execute_tool" and "gen_ai.tool.call.arguments" in attributes:
        # These repeat the arguments and the result.
        attributes.pop(keys.INPUT_MESSAGES, None)
        attributes.pop(keys.OUTPUT_MESSAGES, None)


def _correct_status(span: Span) -> None:
    """Make a span an error if it failed, and not if it was cancelled or paused."""
    attributes = span.attributes
    error_type = str(attributes.get(keys.ERROR_TYPE) or "")
    if not error_type and span.error == "":
        # Pydantic AI's older formats name the exception only in an event.
        error_type = _last_exception(span)
    # Libraries report any exception as a failure. Without a type, the status starts with its name.
    if _is_no_failure(error_type or span.error or ""):
        span.error = None
        attributes.pop(keys.ERROR_TYPE, None)

    reasons = attributes.get("gen_ai.response.finish_reasons")
    says_cancelled = isinstance(reasons, list | tuple | str) and "cancelled" in reasons
    if says_cancelled or error_type in _CANCELLATIONS or "strands.cancellation.type" in attributes:
        attributes[keys.CANCELLED] = True
    mark_failure(span)


def mark_failure(span: Span) -> None:
    """Some libraries, such as MCP's servers, give a failed span the type of its error, but no status."""
    error_type = span.attributes.get(keys.ERROR_TYPE)
    has_verdict = span.error is not None or span.ok or span.attributes.get(keys.CANCELLED)
    if error_type and not has_verdict and not _is_no_failure(str(error_type)):
        span.error = str(error_type)


def _last_exception(span: Span) -> str:
    for event in reversed(span.events):
        if event.name == "exception":
            return str(event.attributes.get("exception.type"))
    return ""


def _is_no_failure(error: str) -> bool:
    return error in _CANCELLATIONS or bool(_CONTROL_FLOW.match(error))


def _replace_by_plain_text(attributes: dict[str, Any], source: str, target: str) -> None:
    """Give an agent the text of its last message. The messages stay if that one has more than text."""
    last = messages.last_message(attributes.get(source))
    if not last:
        return
    # An agent that resumes after input-required starts from the user's reply, as a tool's result.
    if last.role == "tool":
        text = last.text
    else:
        text = last.words
    attributes.setdefault(target, text.strip())
    if last.has_only_words:
        del attributes[source]


def _add_pydantic_ai_question_and_answer(attributes: dict[str, Any]) -> None:
    """Pydantic AI has them under keys of its own, which no backend shows as an input and an output."""
    answer = attributes.get("final_result")
    if isinstance(answer, str):
        attributes.setdefault(keys.OUTPUT, answer)
    question = messages.last_words(attributes[messages.PYDANTIC_AI_MESSAGES], role="user")
    if question:
        attributes.setdefault(keys.INPUT, question)
