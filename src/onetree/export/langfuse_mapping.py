"""Changes spans on their way to Langfuse, so that it shows them as they are meant.

This runs on spans of any origin. A span's result depends on that span alone, so one that is sent again is the
same. `analysis/formats/langfuse.py` undoes the changes.
"""

import re
from datetime import UTC, datetime

from onetree.export.langfuse_chat import chat_attributes
from onetree.export.otlp import from_otlp, to_otlp
from onetree.tracing import keys
from onetree.tracing.conventions import LANGFUSE_TYPE, number
from onetree.tracing.guard import suppress_errors
from onetree.tracing.policy.langfuse_costs import add_usage_and_tag, is_generation
from onetree.tracing.policy.messages import LANGFUSE_INPUT, LANGFUSE_OUTPUT, read_chat
from onetree.tracing.span import Span
from onetree.tracing.usage import Usage

METADATA = "langfuse.observation.metadata."
_LEVEL = "langfuse.observation.level"
_STATUS = "langfuse.observation.status_message"
_PLAIN = {LANGFUSE_INPUT: keys.INPUT, LANGFUSE_OUTPUT: keys.OUTPUT}
_FINISH_REASONS = (
    "gen_ai.response.finish_reasons",
    "gen_ai.completion.0.finish_reason",
    "llm.finish_reason",
    "ai.response.finishReason",
    "stop_reason",
)
_AT_TOKEN_LIMIT = re.compile(r"\b(length|max_(output_)?tokens|model_context_window_exceeded)\b", re.I)
_A_DAY = 86_400


def for_langfuse(body: bytes) -> bytes:
    spans = from_otlp(body)
    for span in spans:
        map_span(span)
    return to_otlp(spans)


def needs_no_mapping(span: Span) -> bool:
    """Most spans of a raw trace go to Langfuse as they are, and a trace may have thousands."""
    return keys.RAW in span.attributes and keys.TOOL_DEFINITIONS not in span.attributes


@suppress_errors("adapt a span to Langfuse")
def map_span(span: Span) -> None:
    attributes = span.attributes
    if keys.TOOL_DEFINITIONS in attributes and not span.is_model_call:
        # With these beside it, Langfuse shows an input as {"prompt": …, "tools": […]}, also in its lists,
        # sessions, judges and datasets. So they go from raw spans too.
        del attributes[keys.TOOL_DEFINITIONS]
    if keys.RAW in attributes:
        return

    # Langfuse would take Pydantic AI's message for the span's name.
    attributes.pop("logfire.msg", None)
    usage = span.usage
    add_usage_and_tag(span, usage)
    if attributes.get(keys.OPERATION) == "invoke_agent":
        _map_agent(span, usage)
    elif keys.TOOL in attributes:
        # Langfuse would name the span after the tool alone, which hides whose tool it is.
        _move(span, keys.TOOL, f"{METADATA}tool")
        attributes[LANGFUSE_TYPE] = "tool"
    elif is_generation(span):
        _map_model_call(span)
    for theirs, ours in _PLAIN.items():
        _move(span, ours, theirs)
    if "service.name" in span.resource:
        attributes[f"{METADATA}agent"] = span.service

    warning = _warning(span, usage)
    if warning:
        attributes[_LEVEL] = "WARNING"
        attributes[_STATUS] = warning


def _map_agent(span: Span, usage: Usage) -> None:
    span.attributes[LANGFUSE_TYPE] = "agent"  # Strands says "span" when the address has "langfuse" in it.
    # An agent keeps its usage only if no model call reported it, and Langfuse ignores it on this operation.
    if usage.total:
        _move(span, keys.OPERATION, f"{METADATA}operation")


def _map_model_call(span: Span) -> None:
    attributes = span.attributes
    if LANGFUSE_INPUT not in attributes and LANGFUSE_OUTPUT not in attributes:
        _write_as_chat(span)

    # A larger number is no duration in milliseconds, and adding it may give no valid date.
    delay = number(attributes.get(keys.FIRST_TOKEN_MS)) / 1000
    if keys.FIRST_TOKEN_MS in attributes and delay < _A_DAY:
        moment = datetime.fromtimestamp(span.start / 1e9 + delay, UTC)
        attributes["langfuse.observation.completion_start_time"] = moment.isoformat(timespec="milliseconds")


def _write_as_chat(span: Span) -> None:
    chat = read_chat(span.attributes, span.events)
    # A provider's own request in `input.value` has more than the messages, and Langfuse knows those shapes.
    if not chat or not chat.is_whole or not chat.sources.isdisjoint(_PLAIN.values()):
        return
    halves = chat_attributes(chat)
    # OpenInference records the messages twice: flattened, and in the plain values.
    for key in chat.sources | {_PLAIN[half] for half in halves}:
        span.attributes.pop(key, None)
    span.events = tuple(event for event in span.events if event.name not in chat.sources)
    span.attributes.update(halves)


def _warning(span: Span, usage: Usage) -> str:
    if span.error is not None or span.attributes.get(_LEVEL) == "ERROR":
        return ""
    if span.attributes.get(keys.CANCELLED):
        return "cancelled"
    reasons = [span.attributes[key] for key in _FINISH_REASONS if key in span.attributes]
    if reasons and span.is_model_call and _AT_TOKEN_LIMIT.search(str(reasons)):
        return "cut at its token limit"
    if usage.problem:
        return f"Its tokens may be incomplete: {usage.problem}."
    failed = span.attributes.get(keys.FAILED_AGENTS)
    if isinstance(failed, list):
        return f"The call to {' and '.join(map(str, failed))} failed."
    return ""


def _move(span: Span, old: str, new: str) -> None:
    """Rename an attribute, unless the new key is taken."""
    if old in span.attributes and new not in span.attributes:
        span.attributes[new] = span.attributes.pop(old)
