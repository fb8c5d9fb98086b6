"""Gives Monocle's spans the usual attributes. It has names of its own, and puts usage in an event."""

from collections.abc import Iterable
from typing import Any

from onetree.tracing import keys
from onetree.tracing.conventions import CACHED_TOKENS, USAGE_KEYS

# For each type of span: its operation, and the attribute that the name of an entity stands for.
_TYPES = {
    "inference": ("chat", "gen_ai.request.model", "entity.2.name"),
    "inference.framework": ("chat", "gen_ai.request.model", "entity.2.name"),
    "agentic.invocation": ("invoke_agent", keys.AGENT, "entity.1.name"),
    "agentic.tool.invocation": ("execute_tool", keys.TOOL, "entity.1.name"),
}
_USAGE = {
    "prompt_tokens": keys.INPUT_TOKENS,
    "input_tokens": keys.INPUT_TOKENS,
    "completion_tokens": keys.OUTPUT_TOKENS,
    "output_tokens": keys.OUTPUT_TOKENS,
    "cached_tokens": CACHED_TOKENS,
    "total_tokens": "gen_ai.usage.total_tokens",
}


def translate(attributes: dict[str, Any], events: Iterable[dict[str, Any]]) -> None:
    """`events` are the attributes of the span's events."""
    if known := _TYPES.get(str(attributes.get("span.type"))):
        operation, key, entity = known
        attributes.setdefault(keys.OPERATION, operation)
        if entity in attributes:
            attributes.setdefault(key, attributes[entity])
    if USAGE_KEYS.isdisjoint(attributes):
        names = USAGE_KEYS | _USAGE.keys() if "span.type" in attributes else USAGE_KEYS
        # The counts are moved, not copied, so that those which `clean` removes as repeats stay removed.
        for event in events:
            attributes.update({_USAGE.get(key, key): event.pop(key) for key in sorted(event.keys() & names)})
