"""What a span stands for, and how many tokens it reports, in any of the common conventions."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from onetree.tracing import keys

Role = Literal["agent", "model", "tool", ""]

LANGFUSE_TYPE = "langfuse.observation.type"
LANGFUSE_USAGE = "langfuse.observation.usage_details"
CACHED_TOKENS = "gen_ai.usage.cache_read.input_tokens"

# Each count is spelled as by OpenTelemetry, its older releases, OpenInference and Vercel's AI SDK.
_INPUT = (
    keys.INPUT_TOKENS,
    "gen_ai.usage.prompt_tokens",
    "llm.token_count.prompt",
    "ai.usage.inputTokens",
    "ai.usage.promptTokens",
)
_OUTPUT = (
    keys.OUTPUT_TOKENS,
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
    "ai.usage.outputTokens",
    "ai.usage.completionTokens",
)
_CACHED = (
    CACHED_TOKENS,
    "gen_ai.usage.cache_read_input_tokens",
    "llm.token_count.prompt_details.cache_read",
    "ai.usage.cachedInputTokens",
)
_CACHE_WRITTEN = (
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_write.input_tokens",
    "gen_ai.usage.cache_write_input_tokens",
    "llm.token_count.prompt_details.cache_write",
)
_TOTAL = (
    "gen_ai.usage.total_tokens",
    "llm.usage.total_tokens",
    "llm.token_count.total",
    "ai.usage.totalTokens",
)
USAGE_KEYS = frozenset({*_INPUT, *_OUTPUT, *_CACHED, *_TOTAL, LANGFUSE_USAGE})
MODEL_KEYS = frozenset({"gen_ai.request.model", "gen_ai.response.model", "llm.model_name", "ai.model.id"})
_TYPE_KEYS = frozenset({LANGFUSE_TYPE, "openinference.span.kind", "traceloop.span.kind", "llm.request.type"})
ROLE_KEYS = MODEL_KEYS | _TYPE_KEYS
OPERATION_ROLES: dict[str, Role] = {
    **dict.fromkeys(keys.MODEL_OPERATIONS, "model"),
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
    "execute_tool": "tool",
}
_TYPES: dict[str, Role] = {
    **dict.fromkeys(("generation", "embedding", "llm", "chat", "completion"), "model"),
    "agent": "agent",
    "tool": "tool",
}


def operation(name: str, attributes: Mapping[str, Any]) -> str:
    """The GenAI operation. Strands sets attributes only after a span starts, so the name counts too."""
    return str(attributes.get(keys.OPERATION) or name.partition(" ")[0])


def role_of(name: str, attributes: Mapping[str, Any]) -> Role:
    role = OPERATION_ROLES.get(named := operation(name, attributes))
    if role:
        return role
    if named == "call_llm" and token_count(attributes):  # This is what any-agent and ADK call a model call.
        return "model"
    if ROLE_KEYS.isdisjoint(attributes):
        return ""
    for key in sorted(_TYPE_KEYS.intersection(attributes)):
        role = _TYPES.get(str(attributes[key]).lower())
        if role:
            return role
    if not MODEL_KEYS.isdisjoint(attributes) and token_count(attributes):
        return "model"
    return ""


def usage_of(attributes: Mapping[str, Any]) -> tuple[int, int, int]:
    """The input, output and cached tokens that a span reports."""
    if USAGE_KEYS.isdisjoint(attributes):
        return 0, 0, 0
    read, written, cached, total = (
        next((int(number(attributes[key])) for key in spellings if key in attributes), 0)
        for spellings in (_INPUT, _OUTPUT, _CACHED, _TOTAL)
    )
    if not (read or written) and LANGFUSE_USAGE in attributes:
        return langfuse_usage(parsed(attributes[LANGFUSE_USAGE]))
    # Some libraries leave cached input or reasoning out of the parts, but not out of the total.
    rest = max(total - read - written, 0)
    is_input = rest and (0 < cached <= rest or 0 < cache_written(attributes) <= rest)
    if is_input:
        return (read + rest, written, cached)
    return (read, written + rest, cached)


def cache_written(attributes: Mapping[str, Any]) -> int:
    """The input tokens that were written to a cache, which cost more than others."""
    return next((int(number(attributes[key])) for key in _CACHE_WRITTEN if key in attributes), 0)


def token_count(attributes: Mapping[str, Any]) -> int:
    return sum(usage_of(attributes)[:2])


def number(value: Any) -> float:
    """A count or a duration, which some exporters write as text. Zero if it is neither."""
    try:
        found = float(value)
    except (TypeError, ValueError, OverflowError):
        return 0
    if 0 < found < 1e18:
        return found
    return 0


def parsed(value: Any) -> Any:
    """What the JSON in a text says. Anything else comes back as it is."""
    try:
        if isinstance(value, str):
            return json.loads(value)
        return value
    except (ValueError, RecursionError):
        return value


def langfuse_usage(details: Any) -> tuple[int, int, int]:
    """Input, output and cached tokens. Langfuse's parts do not overlap, and it lets anyone name them."""
    if isinstance(details, Mapping):
        used = {key: int(number(n)) for key, n in details.items()}
    else:
        used = {}
    read = sum(n for key, n in used.items() if "input" in key or key.startswith("prompt"))
    total = used.get("total") or used.get("total_tokens") or sum(used.values())
    cached = sum(n for key, n in used.items() if "cached" in key or "cache_read" in key)
    return min(read, total), max(total - read, 0), cached
