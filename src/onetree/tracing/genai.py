"""Corrects the spans of OpenTelemetry's own GenAI instrumentations, and those of Pydantic AI."""

import json
import math
from contextlib import suppress
from typing import Any

from opentelemetry.trace import Status

from onetree.tracing import keys
from onetree.tracing.transforms import Draft

_CANCELLED = ("asyncio.exceptions.CancelledError", "asyncio.CancelledError")
_ASKED_BACK = "langgraph.errors.GraphInterrupt"
_ALL_MESSAGES = "pydantic_ai.all_messages"
_FIRST_CHUNK = "gen_ai.response.time_to_first_chunk"


def correct(span: Draft) -> None:
    attributes = span.attributes
    # These instrumentations report any exception as a failure, also a cancellation or a question back.
    if attributes.get(keys.ERROR_TYPE) in (*_CANCELLED, _ASKED_BACK):
        span.status = Status()
        if attributes.pop(keys.ERROR_TYPE) in _CANCELLED:
            attributes[keys.CANCELLED] = True
    if isinstance(seconds := attributes.get(_FIRST_CHUNK), float) and math.isfinite(seconds * 1000):
        attributes.setdefault(keys.FIRST_TOKEN_MS, round(seconds * 1000))
    if _ALL_MESSAGES in attributes:
        _plain_question_and_answer(attributes)
    # An agent that resumes after a question back starts from the reply, as a tool's result.
    if attributes.get(keys.OPERATION) == "invoke_agent" and keys.INPUT not in attributes:
        with suppress(LookupError, TypeError, ValueError):
            if isinstance(
                reply := json.loads(attributes[keys.INPUT_MESSAGES])[-1]["parts"][-1]["response"], str
            ):
                attributes[keys.INPUT] = reply


def _plain_question_and_answer(attributes: dict[str, Any]) -> None:
    """Pydantic AI has them under keys of its own, which no backend shows as an input and an output."""
    if isinstance(answer := attributes.get("final_result"), str):
        attributes.setdefault(keys.OUTPUT, answer)
    with suppress(LookupError, TypeError, ValueError, RecursionError):
        for message in reversed(json.loads(attributes[_ALL_MESSAGES])):
            texts = [part["content"] for part in message["parts"] if part["type"] == "text"]
            if message["role"] == "user" and texts:
                attributes.setdefault(keys.INPUT, "\n".join(texts))
                return
