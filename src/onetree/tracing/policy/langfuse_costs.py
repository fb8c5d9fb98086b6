"""What Langfuse needs on a span to show its true cost, and whose cost it is.

A span gets this whoever exports it to Langfuse: onetree's own sender, Langfuse's SDK or a stock exporter.
"""

import json
import re

from onetree.tracing import keys
from onetree.tracing.conventions import MODEL_KEYS, parsed
from onetree.tracing.span import Span
from onetree.tracing.usage import REPEATED, Usage, langfuse_details
from onetree.tracing.usage_sources import LANGFUSE_DETAILS

_DEFAULT_NAMES = ("", "agent", "langgraph", "strandsagents")
"""What frameworks call an agent that was given no name."""
_MAX_TAG = 200


def add_usage_and_tag(span: Span, usage: Usage) -> None:
    _add_usage(span, usage)
    if "service.name" in span.resource:
        _add_tags(span, agent_tags(span))


def agent_tags(span: Span) -> list[str]:
    """Langfuse can group cost by tags, but not by metadata. An agent inside a service gets a second tag."""
    names = [span.service]
    own_name = str(span.attributes.get(keys.AGENT, ""))
    # A hop, which has no role, has the name of the agent that it calls.
    is_inner = own_name != span.service and span.role
    if is_inner and _letters(own_name) not in (_letters(span.service), *_DEFAULT_NAMES):
        names.append(own_name)
    return [f"agent:{name}"[:_MAX_TAG] for name in names]


def is_generation(span: Span) -> bool:
    """Langfuse also takes any other span that names a model for a generation."""
    return span.is_model_call or (not span.role and not MODEL_KEYS.isdisjoint(span.attributes))


def _add_usage(span: Span, usage: Usage) -> None:
    """With this key, Langfuse ignores all other counts, and does not estimate any from the content."""
    is_unfinished = span.error is not None or span.attributes.get(keys.CANCELLED)
    is_repeated = span.attributes.get(keys.USAGE_NOTE) == REPEATED
    if usage.total or is_repeated or (is_unfinished and is_generation(span)):
        span.attributes.setdefault(LANGFUSE_DETAILS, json.dumps(langfuse_details(usage)))


def _letters(name: str) -> str:
    """ADK allows no hyphen in a name, so its "docs_expert" is the service "docs-expert"."""
    return re.sub(r"[\W_]", "", name).casefold()


def _add_tags(span: Span, ours: list[str]) -> None:
    given = span.attributes.get(keys.TAGS) or span.attributes.get("langfuse.tags") or []
    tags = parsed(given)
    if not isinstance(tags, list | tuple):
        tags = [each.strip() for each in str(given).split(",")]
    span.attributes[keys.TAGS] = [*tags, *(tag for tag in ours if tag not in tags)]
