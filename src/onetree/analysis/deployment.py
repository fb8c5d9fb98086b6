"""The release and the environment that a span ran in."""

from onetree.tracing.langfuse_sdk import ENVIRONMENT_SPELLINGS
from onetree.tracing.span import Span


def release_of(span: Span) -> str:
    return _first(span, "langfuse.release", "service.version")


def environment_of(span: Span) -> str:
    """Langfuse files a span that names none under "default"."""
    return _first(span, *ENVIRONMENT_SPELLINGS) or "default"


def _first(span: Span, *keys: str) -> str:
    for key in keys:
        value = span.attributes.get(key) or span.resource.get(key)
        if value:
            return " ".join(str(value).split())
    return ""
