"""Corrects what agent frameworks write on a span. It needs no other span, and can be done twice."""

import math
from typing import Any

from onetree.tracing import keys
from onetree.tracing.conventions import operation
from onetree.tracing.policy import messages
from onetree.tracing.span import Span

_CANCELLATIONS = ("asyncio.exceptions.CancelledError", "asyncio.CancelledError")
_INPUT_REQUIRED = "langgraph.errors.GraphInterrupt"
_FIRST_CHUNK = "gen_ai.response.time_to_first_chunk"


def correct(span: Span) -> None:
    _mark_cancellation(span)
    attributes = span.attributes
    seconds = attributes.get(_FIRST_CHUNK)
    if isinstance(seconds, float) and math.isfinite(seconds * 1000):
        attributes.setdefault(keys.FIRST_TOKEN_MS, round(seconds * 1000))

    if messages.PYDANTIC_AI_MESSAGES in attributes:
        _add_pydantic_ai_question_and_answer(attributes)
    kind = operation(span.original_name, attributes)
    if kind == "invoke_agent":
        _replace_by_plain_text(attributes, keys.INPUT_MESSAGES, keys.INPUT)
        _replace_by_plain_text(attributes, keys.OUTPUT_MESSAGES, keys.OUTPUT)
    elif kind == "execute_event_loop_cycle":  # Its `chat` span has the same history.
        attributes.pop(keys.INPUT_MESSAGES, None)
    elif kind == "execute_tool" and "gen_ai.tool.call.arguments" in attributes:
        # These repeat the arguments and the result.
        attributes.pop(keys.INPUT_MESSAGES, None)
        attributes.pop(keys.OUTPUT_MESSAGES, None)


def _mark_cancellation(span: Span) -> None:
    attributes = span.attributes
    # OpenTelemetry's GenAI instrumentations report any exception as a failure, also these two kinds.
    error_type = attributes.get(keys.ERROR_TYPE)
    if error_type in (*_CANCELLATIONS, _INPUT_REQUIRED):
        span.error = None
        del attributes[keys.ERROR_TYPE]

    reasons = attributes.get("gen_ai.response.finish_reasons")
    says_cancelled = isinstance(reasons, list | tuple | str) and "cancelled" in reasons
    if says_cancelled or error_type in _CANCELLATIONS or "strands.cancellation.type" in attributes:
        attributes[keys.CANCELLED] = True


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
