"""Reads what Langfuse's SDK propagates, so that it reaches every span, also those of peers.

`propagate_attributes` and `run_experiment` keep their values in the OpenTelemetry context, which stays in the
process. Here they become baggage entries. All but the session, the user, the name and the tags keep the SDK's
own baggage keys, so a peer that has the SDK and not onetree understands them too.
"""

import re
from collections.abc import Iterator, Mapping

IN_BAGGAGE = "langfuse_"
_IN_CONTEXT = "langfuse.propagated."
METADATA = "langfuse_metadata_"
"""In baggage, each key of the metadata follows this."""
VERSION = "langfuse_version"
_ENVIRONMENT = "langfuse_environment"
_ITEM_ROOT = "langfuse_experiment_item_root_observation_id"

ENVIRONMENT_ATTRIBUTE = "langfuse.environment"
RELEASE_ATTRIBUTE = "langfuse.release"
ENVIRONMENT_SPELLINGS = (ENVIRONMENT_ATTRIBUTE, "deployment.environment.name", "deployment.environment")

# These two carry the settings of the caller's process. `_ENVIRONMENT` is one that it propagates on purpose.
_CALLERS_ENVIRONMENT = "onetree.environment"
_CALLERS_RELEASE = "onetree.release"

_BINDING = {
    _ENVIRONMENT: ENVIRONMENT_ATTRIBUTE,
    "langfuse_experiment_id": "langfuse.experiment.id",
    "langfuse_experiment_name": "langfuse.experiment.name",
    "langfuse_experiment_dataset_id": "langfuse.experiment.dataset.id",
    "langfuse_experiment_item_id": "langfuse.experiment.item.id",
    _ITEM_ROOT: "langfuse.experiment.item.root_observation_id",
}
"""The span attribute for each of these baggage keys. A span needs them all to count toward an experiment."""
_DEFAULTS = {
    VERSION: "langfuse.version",
    _CALLERS_ENVIRONMENT: ENVIRONMENT_ATTRIBUTE,
    _CALLERS_RELEASE: RELEASE_ATTRIBUTE,
}
"""The same for what applies only to a span that has none of its own."""
BAGGAGE_KEYS = frozenset({*_BINDING, *_DEFAULTS})

_BY_CONTEXT_KEY = {
    _IN_CONTEXT + key.removeprefix(IN_BAGGAGE): key
    for key in (
        "langfuse_session_id",
        "langfuse_user_id",
        "langfuse_trace_name",
        "langfuse_tags",
        VERSION,
        *_BINDING,
    )
}
_VALID_ENVIRONMENT = re.compile("(?!langfuse)[a-z0-9_-]{1,40}")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")


def propagated(inside: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """What the SDK has put into a context, as the baggage entries that it would make of it."""
    for key in _BY_CONTEXT_KEY.keys() & inside.keys():
        value = inside.get(key)  # A context that was lent to a thread answers only this truly.
        if isinstance(value, list):
            value = ",".join(map(str, value))
        if isinstance(value, str):
            yield _BY_CONTEXT_KEY[key], value
    metadata = inside.get(f"{_IN_CONTEXT}metadata")
    if isinstance(metadata, dict):
        for key, value in metadata.items():
            yield f"{METADATA}{key}", str(value)


def tags(text: str) -> str:
    """Comma-separated tags. The SDK's own baggage has them as Python prints a list."""
    if text.startswith("["):
        return ",".join(a or b for a, b in _QUOTED.findall(text))
    return text


def deployment(resource: Mapping[str, object]) -> dict[str, str]:
    """The environment and the release that a process's resource names, as baggage entries."""
    found = {
        _CALLERS_ENVIRONMENT: next(filter(None, map(resource.get, ENVIRONMENT_SPELLINGS)), None),
        _CALLERS_RELEASE: resource.get(RELEASE_ATTRIBUTE),
    }
    return {key: str(value) for key, value in found.items() if value}


def attributes(entries: Mapping[str, str]) -> dict[str, str]:
    """The span attributes that a session's baggage entries set, whatever the span has itself."""
    found = _translated(entries, _BINDING)
    if _ITEM_ROOT in entries:
        found[ENVIRONMENT_ATTRIBUTE] = "sdk-experiment"
    return found


def default_attributes(entries: Mapping[str, str], resource: Mapping[str, object]) -> dict[str, str]:
    """The span attributes that they set where neither the span nor its process has its own."""
    found = _translated(entries, _DEFAULTS)
    if found:
        for key in deployment(resource):
            found.pop(_DEFAULTS[key], None)
    for key, value in entries.items():
        if key.startswith(METADATA):
            found[f"langfuse.trace.metadata.{key.removeprefix(METADATA)}"] = value
    return found


def _translated(entries: Mapping[str, str], names: Mapping[str, str]) -> dict[str, str]:
    found = {names[key]: entries[key] for key in names.keys() & entries.keys()}
    if ENVIRONMENT_ATTRIBUTE in found and not _VALID_ENVIRONMENT.fullmatch(found[ENVIRONMENT_ATTRIBUTE]):
        del found[ENVIRONMENT_ATTRIBUTE]
    return found
