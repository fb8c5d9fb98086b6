"""The attributes that every span of a question gets, since Langfuse inherits nothing from a parent."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from onetree.tracing import keys, langfuse_sdk, sessions


class Stamp(NamedTuple):
    """A span shares its parent's, if both start under the same entries and have the same resource."""

    entries: Mapping[str, str]
    """Those of the session that the span began in."""
    attributes: Mapping[str, Any]
    defaults: Mapping[str, str]
    """The attributes for a span that has none of its own."""

    def applied_to(self, own: Mapping[str, Any], request: sessions.RequestSession | None) -> dict[str, Any]:
        """The attributes of a span that has ended."""
        # The stamp comes last, because an agent's fixed `trace_attributes` would override the session.
        stamped = {**self.defaults, **own, **self.attributes, **_late_attributes(self.attributes, request)}
        # Langfuse's `propagate_attributes` also tags the span that it is called in.
        own_tags = own.get(keys.TAGS)
        if isinstance(own_tags, tuple):
            stamped[keys.TAGS] = _distinct(*own_tags, *stamped[keys.TAGS])
        return stamped


def attributes_for(entries: Mapping[str, str], service: str, role: str | None) -> dict[str, Any]:
    """For a span that starts under these entries of a session."""
    found = _labels(entries)
    found[keys.TRACE_NAME] = entries.get(sessions.TRACE_NAME, service)
    if role:
        found[keys.TAGS] = _distinct(*found.get(keys.TAGS, ()), role)
    if entries.get(keys.RAW) == "true":
        found[keys.RAW] = True
    return found | langfuse_sdk.attributes(entries)


def _late_attributes(first: Mapping[str, Any], request: sessions.RequestSession | None) -> dict[str, Any]:
    """What a span's request has learned since the span got its `first` attributes."""
    if not request:
        return {}
    late = {}
    if request.replaces(first.get(keys.SESSION)):
        late = _labels(request.entries)
    if keys.TAGS in late:
        late[keys.TAGS] = _distinct(*late[keys.TAGS], *first.get(keys.TAGS, ()))
    if request.is_content_off:
        late[keys.CONTENT_OFF] = True
    return late


def _distinct(*tags: str) -> list[str]:
    return list(dict.fromkeys(filter(None, tags)))


def _labels(entries: Mapping[str, str]) -> dict[str, Any]:
    found: dict[str, Any] = {key: entries[key] for key in (keys.SESSION, keys.USER) if key in entries}
    if entries.get(sessions.TAGS):
        found[keys.TAGS] = _distinct(*entries[sessions.TAGS].split(","))
    if keys.CONTENT_OFF in entries:  # Its value does not count, so no recipient can switch content back on.
        found[keys.CONTENT_OFF] = True
    return found
