"""Changes spans on their way to Langfuse, so that it shows them as they are meant.

This runs in the sender's thread, on spans of any origin. A span's result depends on that span alone, so one
that is sent again is the same. `analysis/formats/langfuse.py` undoes the changes.
"""

import json
import re
from datetime import UTC, datetime

from onetree.export.langfuse_chat import chat_attributes
from onetree.export.otlp import from_otlp, to_otlp
from onetree.tracing import keys
from onetree.tracing.conventions import LANGFUSE_TYPE, MODEL_KEYS, number, parsed
from onetree.tracing.guard import suppress_errors
from onetree.tracing.policy.messages import LANGFUSE_INPUT, LANGFUSE_OUTPUT, read_chat
from onetree.tracing.span import Span
from onetree.tracing.usage import REPEATED, langfuse_details
from onetree.tracing.usage_sources import LANGFUSE_DETAILS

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
_mapping = suppress_errors("adapt a span to Langfuse")


def for_langfuse(body: bytes) -> bytes:
    spans = from_otlp(body)
    for span in spans:
        with _mapping:
            _map(span)
    return to_otlp(spans)


def agent_tag(span: Span) -> str:
    """Langfuse can group cost by tags, but not by metadata."""
    return f"agent:{span.service}"


def _map(span: Span) -> None:
    attributes = span.attributes
    if not span.is_model_call:
        # With these beside it, Langfuse shows an input as {"prompt": …, "tools": […]}, also in its lists,
        # sessions, judges and datasets. So they go from raw spans too.
        attributes.pop(keys.TOOL_DEFINITIONS, None)
    if keys.RAW in attributes:
        return

    # Langfuse would take Pydantic AI's message for the span's name.
    attributes.pop("logfire.msg", None)
    _write_usage(span)
    if attributes.get(keys.OPERATION) == "invoke_agent":
        _map_agent(span)
    elif keys.TOOL in attributes:
        # Langfuse would name the span after the tool alone, which hides whose tool it is.
        _move(span, keys.TOOL, f"{METADATA}tool")
        attributes[LANGFUSE_TYPE] = "tool"
    elif _is_generation(span):
        _map_model_call(span)
    for theirs, ours in _PLAIN.items():
        _move(span, ours, theirs)
    if "service.name" in span.resource:
        attributes[f"{METADATA}agent"] = span.service
        _add_tag(span, agent_tag(span))

    warning = _warning(span)
    if warning:
        attributes[_LEVEL] = "WARNING"
        attributes[_STATUS] = warning


def _write_usage(span: Span) -> None:
    """With this key, Langfuse ignores all other counts, and does not estimate any from the content."""
    usage = span.usage
    is_unfinished = span.error is not None or span.attributes.get(keys.CANCELLED)
    is_repeated = span.attributes.get(keys.USAGE_NOTE) == REPEATED
    if usage.total or is_repeated or (is_unfinished and _is_generation(span)):
        span.attributes.setdefault(LANGFUSE_DETAILS, json.dumps(langfuse_details(usage)))


def _add_tag(span: Span, tag: str) -> None:
    given = span.attributes.get(keys.TAGS) or span.attributes.get("langfuse.tags") or []
    tags = parsed(given)
    if not isinstance(tags, list):
        tags = [each.strip() for each in str(given).split(",")]
    if tag not in tags:
        span.attributes[keys.TAGS] = [*tags, tag]


def _is_generation(span: Span) -> bool:
    """Langfuse also takes any other span that names a model for a generation."""
    return span.is_model_call or (not span.role and not MODEL_KEYS.isdisjoint(span.attributes))


def _map_agent(span: Span) -> None:
    span.attributes[LANGFUSE_TYPE] = "agent"  # Strands says "span" when the address has "langfuse" in it.
    # An agent keeps its usage only if no model call reported it, and Langfuse ignores it on this operation.
    if span.usage.total:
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


def _warning(span: Span) -> str:
    if span.error is not None or span.attributes.get(_LEVEL) == "ERROR":
        return ""
    if span.attributes.get(keys.CANCELLED):
        return "cancelled"
    reasons = [span.attributes.get(key) for key in _FINISH_REASONS]
    if span.is_model_call and _AT_TOKEN_LIMIT.search(str(reasons)):
        return "cut at its token limit"
    problem = span.usage.problem
    if problem:
        return f"Its tokens may be incomplete: {problem}."
    failed = span.attributes.get(keys.FAILED_AGENTS)
    if isinstance(failed, list):
        return f"The call to {' and '.join(map(str, failed))} failed."
    return ""


def _move(span: Span, old: str, new: str) -> None:
    """Rename an attribute, unless the new key is taken."""
    if old in span.attributes and new not in span.attributes:
        span.attributes[new] = span.attributes.pop(old)
