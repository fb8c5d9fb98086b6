"""What Langfuse needs on a span to show its true cost, and whose cost it is.

A span gets this whoever exports it to Langfuse: onetree's own sender, Langfuse's SDK or a stock exporter.
"""

import json

from onetree.tracing import keys
from onetree.tracing.conventions import MODEL_KEYS, parsed
from onetree.tracing.span import Span
from onetree.tracing.usage import REPEATED, langfuse_details
from onetree.tracing.usage_sources import LANGFUSE_DETAILS


def add_usage_and_tag(span: Span) -> None:
    _add_usage(span)
    if "service.name" in span.resource:
        _add_tag(span, agent_tag(span))


def agent_tag(span: Span) -> str:
    """Langfuse can group cost by tags, but not by metadata."""
    return f"agent:{span.service}"


def is_generation(span: Span) -> bool:
    """Langfuse also takes any other span that names a model for a generation."""
    return span.is_model_call or (not span.role and not MODEL_KEYS.isdisjoint(span.attributes))


def _add_usage(span: Span) -> None:
    """With this key, Langfuse ignores all other counts, and does not estimate any from the content."""
    usage = span.usage
    is_unfinished = span.error is not None or span.attributes.get(keys.CANCELLED)
    is_repeated = span.attributes.get(keys.USAGE_NOTE) == REPEATED
    if usage.total or is_repeated or (is_unfinished and is_generation(span)):
        span.attributes.setdefault(LANGFUSE_DETAILS, json.dumps(langfuse_details(usage)))


def _add_tag(span: Span, tag: str) -> None:
    given = span.attributes.get(keys.TAGS) or span.attributes.get("langfuse.tags") or []
    tags = parsed(given)
    if not isinstance(tags, list | tuple):
        tags = [each.strip() for each in str(given).split(",")]
    if tag not in tags:
        span.attributes[keys.TAGS] = [*tags, tag]
