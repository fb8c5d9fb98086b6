"""Reads what Langfuse's SDK propagates, so that it reaches every span, also those of peers.

`propagate_attributes` and `run_experiment` keep their values in the OpenTelemetry context, which stays in the
process. Here they become baggage entries. The environment and the experiment keep the SDK's own baggage keys,
so a peer that has the SDK and not onetree understands them too.
"""

import re
from collections.abc import Iterator, Mapping

_IN_CONTEXT = "langfuse.propagated."
_IN_BAGGAGE = "langfuse_"
_ENVIRONMENT = "langfuse_environment"
_ITEM_ROOT = "langfuse_experiment_item_root_observation_id"

ATTRIBUTES = {
    _ENVIRONMENT: "langfuse.environment",
    "langfuse_experiment_id": "langfuse.experiment.id",
    "langfuse_experiment_name": "langfuse.experiment.name",
    "langfuse_experiment_dataset_id": "langfuse.experiment.dataset.id",
    "langfuse_experiment_item_id": "langfuse.experiment.item.id",
    _ITEM_ROOT: "langfuse.experiment.item.root_observation_id",
}
"""The span attribute for each of these baggage keys. A span needs them all to count toward an experiment."""

_BAGGAGE_KEYS = {
    _IN_CONTEXT + key.removeprefix(_IN_BAGGAGE): key
    for key in (
        "langfuse_session_id",
        "langfuse_user_id",
        "langfuse_trace_name",
        "langfuse_tags",
        *ATTRIBUTES,
    )
}
_VALID_ENVIRONMENT = re.compile("(?!langfuse)[a-z0-9_-]{1,40}")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")


def propagated(inside: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """What the SDK has put into a context, as the baggage entries that it would make of it."""
    for key in _BAGGAGE_KEYS.keys() & inside.keys():
        value = inside[key]
        if isinstance(value, str | list):
            yield _BAGGAGE_KEYS[key], value if isinstance(value, str) else ",".join(map(str, value))


def tags(text: str) -> str:
    """Comma-separated tags. The SDK's own baggage has them as Python prints a list."""
    if text.startswith("["):
        return ",".join(a or b for a, b in _QUOTED.findall(text))
    return text


def attributes(entries: Mapping[str, str]) -> dict[str, str]:
    """The span attributes for a session's baggage entries."""
    found = {ATTRIBUTES[key]: entries[key] for key in ATTRIBUTES.keys() & entries.keys()}
    if _ITEM_ROOT in entries:
        found[ATTRIBUTES[_ENVIRONMENT]] = "sdk-experiment"
    elif _ENVIRONMENT in entries and not _VALID_ENVIRONMENT.fullmatch(entries[_ENVIRONMENT]):
        del found[ATTRIBUTES[_ENVIRONMENT]]
    return found
