"""Gives Monocle's spans the usual attributes. It has names of its own, and puts usage in an event."""

from onetree.tracing import keys
from onetree.tracing.conventions import parsed
from onetree.tracing.span import Span
from onetree.tracing.usage_sources import BARE_KEYS, CACHE_READ, CACHE_WRITE, REASONING, USAGE_KEYS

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
    "cached_tokens": CACHE_READ,
    "cache_read_input_tokens": CACHE_READ,
    "cache_creation_input_tokens": CACHE_WRITE,
    "reasoning_tokens": REASONING,
    "total_tokens": "gen_ai.usage.total_tokens",
}
_PREFIXED = USAGE_KEYS - BARE_KEYS
_CONTENT = {"data.input": ("input", keys.INPUT), "data.output": ("response", keys.OUTPUT)}
"""For each event with content: its attribute that has the text, and the span's attribute for that."""


def in_usual_terms(span: Span) -> Span:
    """Change the span in place, and return it. A span of any other library stays as it is."""
    if not span.events:
        return span
    attributes = span.attributes
    known = _TYPES.get(str(attributes.get("span.type")))
    if known:
        operation, key, entity = known
        attributes.setdefault(keys.OPERATION, operation)
        if entity in attributes:
            attributes.setdefault(key, attributes[entity])
    if USAGE_KEYS.isdisjoint(attributes):
        if "span.type" in attributes:
            names = _PREFIXED | _USAGE.keys()
        else:
            names = _PREFIXED
        # The counts are moved, not copied, so that those which `clean` removes as repeats stay removed.
        for event in span.events:
            for name in sorted(event.attributes.keys() & names):
                attributes[_USAGE.get(name, name)] = event.attributes.pop(name)
    for event in span.events:
        if event.name in _CONTENT:
            source, target = _CONTENT[event.name]
            if event.attributes.get(source):
                attributes.setdefault(target, _last_text(event.attributes[source]))
    return span


def _last_text(said: object) -> str:
    """Monocle writes a message as JSON with its role as the only key, and several as a list."""
    if isinstance(said, list):
        said = said[-1]
    message = parsed(said)
    if isinstance(message, dict) and len(message) == 1:
        (said,) = message.values()
    return str(said)
