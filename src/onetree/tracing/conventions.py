"""What a span stands for, in any of the common conventions."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from onetree.tracing import keys
from onetree.tracing.usage import read_usage
from onetree.tracing.usage_sources import MODEL_NAMES

Role = Literal["agent", "model", "tool", ""]

LANGFUSE_TYPE = "langfuse.observation.type"

MODEL_KEYS = frozenset(MODEL_NAMES) - {"model"}
"""A span that has one of these is about a model. A bare `model` may as well be a car's."""
_TYPE_KEYS = frozenset(
    {LANGFUSE_TYPE, "openinference.span.kind", "traceloop.span.kind", "llm.request.type", "mlflow.spanType"}
)
ROLE_KEYS = _TYPE_KEYS.union(MODEL_NAMES)
OPERATION_ROLES: dict[str, Role] = {
    **dict.fromkeys(keys.MODEL_OPERATIONS, "model"),
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
    "execute_tool": "tool",
}
_TYPES: dict[str, Role] = {
    **dict.fromkeys(("generation", "embedding", "llm", "chat", "chat_model", "completion"), "model"),
    "agent": "agent",
    "tool": "tool",
    # These add up the calls inside them, and may name those calls' model too.
    **dict.fromkeys(("chain", "workflow"), ""),
}


def operation(name: str, attributes: Mapping[str, Any]) -> str:
    """The GenAI operation. Strands sets attributes only after a span starts, so the name counts too."""
    return str(attributes.get(keys.OPERATION) or name.partition(" ")[0])


def role_of(name: str, attributes: Mapping[str, Any]) -> Role:
    named = operation(name, attributes)
    role = OPERATION_ROLES.get(named)
    if role:
        return role
    # This is what any-agent and ADK call a model call.
    if named == "call_llm" and read_usage(attributes).total:
        return "model"
    if ROLE_KEYS.isdisjoint(attributes):
        return ""
    for key in sorted(_TYPE_KEYS.intersection(attributes)):
        role = _TYPES.get(str(attributes[key]).strip('"').lower())
        if role is not None:
            return role
    usage = read_usage(attributes)
    if usage.model and usage.total:
        return "model"
    return ""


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
