"""Makes LangSmith's runs into records that `records.py` reads. A run may be in parts, or hold others."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from onetree.analysis.formats.spellings import LANGSMITH_ATTRIBUTES
from onetree.tracing.span import Span
from onetree.tracing.usage import NO_USAGE, write_usage

_SCOPE = "LangSmith"
_KEPT_FIELDS = ("name", "run_type", "parent_run_id", "start_time", "end_time", "events")


def joined(parts: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """A client posts a run when it starts, and patches it when it ends."""
    runs: dict[str, dict[str, Any]] = {}
    for part in parts:
        run = runs.setdefault(_run_id(part), {})
        run.update((name, value) for name, value in part.items() if value)
    return list(runs.values())


def as_records(top: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The run and all those inside it."""
    trace_id = _trace_id(top)
    runs = [top]
    # The loop appends to the list that it walks.
    for run in runs:
        record = {name: run[name] for name in _KEPT_FIELDS if name in run}
        record["trace_id"] = trace_id
        record["scope"] = _SCOPE
        record["id"] = _run_id(run)
        record["attributes"] = _attributes(run)
        if run.get("error") or run.get("status") == "error":
            record["status"] = "error"
            record["status_message"] = run.get("error")
        yield record
        runs += [{**child, "parent_run_id": record["id"]} for child in run.get("child_runs") or ()]


def remove_sums(spans: list[Span]) -> None:
    """LangSmith's server gives each chain the sum of the tokens below it. No library reported those twice."""
    parents = {span.parent_id for span in spans if span.scope == _SCOPE}
    for span in spans:
        if span.scope == _SCOPE and span.id in parents and not span.is_model_call:
            write_usage(span.attributes, NO_USAGE)


def _run_id(run: dict[str, Any]) -> Any:
    """`dotted_order` has a time, a "Z" and an id for each run, from the root down to this one."""
    return run.get("id") or run["dotted_order"].rpartition("Z")[2]


def _trace_id(run: dict[str, Any]) -> Any:
    if run.get("trace_id"):
        return run["trace_id"]
    if not run.get("parent_run_id") and not run.get("dotted_order"):
        return run["id"]
    root = run["dotted_order"].partition(".")[0]
    return root.partition("Z")[2] or root


def _attributes(run: dict[str, Any]) -> dict[str, Any]:
    attributes = {}
    for key, paths in LANGSMITH_ATTRIBUTES.items():
        value = next(filter(None, (_at(run, path) for path in paths)), None)
        if isinstance(value, dict | list):
            attributes[key] = json.dumps(value, ensure_ascii=False)
        elif value:
            attributes[key] = value
    return attributes


def _at(value: Any, path: str) -> Any:
    for step in path.split("."):
        if isinstance(value, list) and value and step == "0":
            value = value[0]
        elif isinstance(value, dict):
            value = value.get(step)
        else:
            return None
    return value
