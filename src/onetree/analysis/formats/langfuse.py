"""Turns Langfuse's observations back into spans, and undoes `export/langfuse_mapping.py`."""

import json
import re
from collections.abc import Iterator
from sys import intern
from typing import Any

from onetree.analysis.formats import fields
from onetree.export.langfuse_mapping import METADATA
from onetree.tracing import keys
from onetree.tracing.conventions import LANGFUSE_TYPE, parsed
from onetree.tracing.policy.langfuse_costs import agent_tags
from onetree.tracing.span import Span
from onetree.tracing.usage import read_usage, write_usage
from onetree.tracing.usage_sources import LANGFUSE_DETAILS

_OWN = "langfuse.observation."
_IN_COLUMNS = ("input", "output", "type", "level", "status_message", "completion_start_time", "usage_details")
"""A row's own columns have the values of these attributes."""
_PREFIX = re.compile(r"\[([^]]+)\] ")


def download(given: dict[str, Any]) -> Iterator[Span]:
    """Langfuse 3 has the observations inside `trace` and again beside it. The API's trace has them inside."""
    trace = given.get("trace") or given
    rows = [*(given["observations"] or ())]
    if trace is not given:
        rows = [*(trace.get("observations") or ()), *rows]
    for row in rows:
        if isinstance(row, str):
            raise ValueError("it lists only the ids of its observations; download one trace")
        yield span(row, {fields.camel_case(key): value for key, value in trace.items()})


def span(row: dict[str, Any], trace: dict[str, Any] | None = None) -> Span:
    # Langfuse's Python SDK dumps a row with names in snake case.
    if "start_time" in row:
        row = {fields.camel_case(key): value for key, value in row.items()}
    trace = trace or {}
    attributes, resource, scope = _unpack(parsed(row.get("metadata")))
    found = Span(
        fields.trace_id(row.get("traceId") or trace.get("id")),
        fields.identifier(row.get("id")),
        fields.parent_id(row.get("parentObservationId")),
        intern(str(row.get("name") or row.get("type") or "")),
        fields.moment(row["startTime"]),
        fields.moment(row.get("endTime") or row["startTime"]),
        scope=intern(str(scope.get("name") or "")),
        resource=resource,
        attributes=attributes,
        error=str(row.get("statusMessage") or "") if row.get("level") == "ERROR" else None,
        scope_version=str(scope.get("version") or ""),
    )
    if "metadata" not in row and "input" not in row:
        attributes[keys.ATTRIBUTES_LEFT_OUT] = True
    found.kind = fields.guess_kind(found)
    _undo_mapping(found)
    _add_columns(found, row, trace)
    return found


def _unpack(metadata: Any) -> tuple[dict[str, Any], ...]:
    """Attributes, resource and scope. Langfuse 3 nests them in the metadata, and 4 joins the keys by dots."""
    parts: dict[str, dict[str, Any]] = {"attributes": {}, "resourceAttributes": {}, "scope": {}}
    for key, value in metadata.items() if isinstance(metadata, dict) else ():
        head, _, rest = key.partition(".")
        if head in parts and rest:
            parts[head][intern(rest)] = value
        elif head in parts and isinstance(nested := parsed(value), dict):
            parts[head].update(nested)
        else:
            parts["attributes"][METADATA + key] = value
    return tuple(parts.values())


def _undo_mapping(found: Span) -> None:
    given = found.attributes
    if found.role == "tool" and f"{METADATA}tool" in given:
        given[keys.TOOL] = given.pop(f"{METADATA}tool")
    if given.get(f"{METADATA}operation") == "invoke_agent":
        given[keys.OPERATION] = given.pop(f"{METADATA}operation")
    if given.get(f"{METADATA}agent") == found.service:
        del given[f"{METADATA}agent"]
    # The metadata may have the mark of a root as text.
    if given.get(keys.ROOT) == "true":
        given[keys.ROOT] = True
    tags = parsed(given.pop(keys.TAGS, None))
    ours = agent_tags(found)
    if isinstance(tags, list) and tags != ours:
        given[keys.TAGS] = [tag for tag in tags if tag not in ours]
    for key in _IN_COLUMNS:
        given.pop(_OWN + key, None)
    # The download of a large trace has no metadata.
    prefix = _PREFIX.match(found.name)
    if prefix:
        found.resource.setdefault("service.name", prefix[1])
    elif found.name.startswith("invoke_agent "):
        found.resource.setdefault("service.name", found.name.removeprefix("invoke_agent "))


def _add_columns(found: Span, row: dict[str, Any], trace: dict[str, Any]) -> None:
    given = found.attributes
    kind = str(row.get("type")).lower()
    if not found.role and kind not in ("span", "none"):
        given[LANGFUSE_TYPE] = kind
    columns = {
        keys.SESSION: not found.session and (row.get("sessionId") or trace.get("sessionId")),
        keys.USER: row.get("userId") or trace.get("userId"),
        keys.ROOT: found.parent_id is not None and row.get("isRootObservation") is True,
        keys.INPUT: _text(row.get("input")),
        keys.OUTPUT: _text(row.get("output")),
        keys.CANCELLED: (row.get("level"), row.get("statusMessage")) == ("WARNING", "cancelled"),
        "gen_ai.request.model": row.get("model") or row.get("providedModelName"),
    }
    started = row.get("completionStartTime")
    if started:
        columns[keys.FIRST_TOKEN_MS] = (fields.moment(started) - found.start) // 1_000_000
    for key, value in columns.items():
        if value and not given.get(key):
            given[key] = value
    if not found.usage.total:
        usage = read_usage({LANGFUSE_DETAILS: parsed(row.get("usageDetails")) or _old_usage(row)})
        write_usage(given, usage, found.scope)


def _old_usage(row: dict[str, Any]) -> dict[str, Any]:
    usage = row.get("usage") or {}
    return {
        "input": usage.get("input") or row.get("promptTokens") or row.get("inputUsage"),
        "output": usage.get("output") or row.get("completionTokens") or row.get("outputUsage"),
    }


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=str)
