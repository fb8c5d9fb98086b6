"""The attributes that every span of a question gets, since Langfuse inherits nothing from a parent."""

from collections.abc import Mapping
from typing import Any

from onetree.tracing import keys, langfuse_sdk, sessions


def stamp(entries: Mapping[str, str], service: str, role: str | None) -> dict[str, Any]:
    """For a span that starts under these entries of a session."""
    found = _labels(entries)
    found[keys.TRACE_NAME] = entries.get(sessions.TRACE_NAME, service)
    if role:
        found[keys.TAGS] = distinct(*found.get(keys.TAGS, ()), role)
    if entries.get(keys.RAW) == "true":
        found[keys.RAW] = True
    return found | langfuse_sdk.attributes(entries)


def late_stamp(first: Mapping[str, Any], request: sessions.RequestSession | None) -> dict[str, Any]:
    """What a span's request has learned since the span got its `first` stamp."""
    if not request:
        return {}
    late = {}
    if request.replaces(first.get(keys.SESSION)):
        late = _labels(request.entries)
    if keys.TAGS in late:
        late[keys.TAGS] = distinct(*late[keys.TAGS], *first.get(keys.TAGS, ()))
    if request.is_content_off:
        late[keys.CONTENT_OFF] = True
    return late


def distinct(*tags: str) -> list[str]:
    return list(dict.fromkeys(filter(None, tags)))


def _labels(entries: Mapping[str, str]) -> dict[str, Any]:
    found: dict[str, Any] = {key: entries[key] for key in (keys.SESSION, keys.USER) if key in entries}
    if entries.get(sessions.TAGS):
        found[keys.TAGS] = distinct(*entries[sessions.TAGS].split(","))
    if keys.CONTENT_OFF in entries:  # Its value does not count, so no recipient can switch content back on.
        found[keys.CONTENT_OFF] = True
    return found
