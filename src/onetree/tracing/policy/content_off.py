"""Takes all content out of a span, and keeps what the tree and its costs are read from."""

import re
from typing import Any

from onetree.tracing import keys
from onetree.tracing.a2a_wire import routes
from onetree.tracing.a2a_wire.cards import CARD_PATHS
from onetree.tracing.policy.rules import URL_KEYS, http_verb, split_url
from onetree.tracing.span import Event, Span

HIDDEN_PATH = "/…"

# This lists what may stay, because any instrumentation can invent a key and put a prompt under it.
_NOT_CONTENT = re.compile(
    r"(session\.id|user\.id|(error|exception)\.type|langfuse\.(trace\.(name|tags)|observation\.type)"
    r"|langfuse\.(environment|release|version|experiment\.(id|name|dataset\.id|item\.(id|root_observation_id)))"
    r"|(a2a|onetree|event_loop|net|network|server|client|code|jsonrpc|rpc|asgi|strands\.cancellation)\..*"
    r"|mcp\.(method\.name|session\.id|protocol\.version)"
    r"|http\.(method|request\.method|route|scheme|host|flavor)|url\.scheme"
    r"|gen_ai\.(system|(operation|provider|agent|tool)\.name|agent\.(tools|version|id)|conversation\.id"
    r"|(request|response)\.model|response\.(id|finish_reasons)|tool\.(call\.id|status|type)|event\..*))"
)
# The stock ASGI middleware names its spans after the request's path, as in "GET /search/TEXT http send".
_PATH_IN_NAME = re.compile(r"(?s)\b([A-Z]+) (/.*?)(?= http (?:send|receive)$|$)")


def remove_content(span: Span) -> None:
    span.name = _name_without_content(span.name, span.attributes)
    span.attributes = without_content(span.attributes)
    span.events = tuple(
        Event(event.name, event.time, without_content(event.attributes)) for event in span.events
    )
    span.links = tuple(link._replace(attributes={}) for link in span.links)
    if span.error:  # An error's text may quote a prompt or a tool's result.
        span.error = str(span.attributes.get(keys.ERROR_TYPE, ""))


def without_content(attributes: dict[str, Any]) -> dict[str, Any]:
    kept = {}
    for key, value in attributes.items():
        if key in URL_KEYS:
            origin, path = split_url(value)
            kept[key] = origin + _path_without_content(http_verb(attributes), path, attributes)
        elif key == keys.ORIGINAL_NAME:
            kept[key] = _name_without_content(str(value), attributes)
        elif _NOT_CONTENT.fullmatch(key) or isinstance(value, int | float):
            kept[key] = value
    return kept


def _name_without_content(name: str, attributes: dict[str, Any]) -> str:
    found = _PATH_IN_NAME.search(name)
    if not found:
        return name
    verb, path = found.groups()
    return name[: found.start(2)] + _path_without_content(verb, path, attributes) + name[found.end(2) :]


def _path_without_content(verb: str, path: str, attributes: dict[str, Any]) -> str:
    """A path may hold an argument, as in /search/TEXT. An agent's address and a route's pattern do not."""
    is_a2a = keys.METHOD in attributes or path.endswith(CARD_PATHS) or routes.certain_method(verb, path)
    if is_a2a or path in ("", "/"):
        return path
    return str(attributes.get("http.route") or HIDDEN_PATH)
