"""The one record of the tokens that a span reports. It is read and written here, and nowhere else."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from onetree.tracing import keys
from onetree.tracing import usage_sources as sources
from onetree.tracing.usage_sources import Source

CORRECTED = "corrected"
"""As `keys.USAGE_NOTE`: the counts follow the conventions, although those of the span's library do not."""
REPEATED = "repeated"
"""As `keys.USAGE_NOTE`: another span carries this call's tokens. Any other note is a `Usage.problem`."""

_COUNT_NAME = re.compile(r"(?=.*(token|usage))(?=.*(in|out|prompt|completion|total|cache|count|usage))", re.I)
_NO_COUNT_NAME = re.compile(
    r"max|min_|limit|budget|time|ttl|latency|second|_ms|cost|price|request\.|onetree"
    # These are the fresh input once more.
    r"|no_?cache|uncached|cache_?miss",
    re.I,
)
_REASONING_NAME = re.compile("reasoning|thought|thinking", re.I)
_LARGEST_COUNT = 10**15


class Usage(NamedTuple):
    """The first four counts do not overlap, and each has a price of its own."""

    model: str = ""
    fresh_input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0
    """How much of the output was reasoning."""
    problem: str = ""
    """Why these counts may not be the whole truth. It is empty if there is no doubt."""

    @property
    def input(self) -> int:
        return self.fresh_input + self.cache_read + self.cache_write

    @property
    def total(self) -> int:
        return self.input + self.output

    def plus(self, other: "Usage") -> "Usage":
        return Usage(
            other.model or self.model,
            self.fresh_input + other.fresh_input,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.output + other.output,
            self.reasoning + other.reasoning,
            self.problem or other.problem,
        )


NO_USAGE = Usage()


def read_usage(attributes: Mapping[str, Any], scope: str = "") -> Usage:
    """What a span reports. `scope` names its library, as some of them depart from their conventions."""
    if sources.TELLING_KEYS.isdisjoint(attributes):
        return NO_USAGE
    model = first_text(attributes, sources.MODEL_NAMES)
    note = str(attributes.get(keys.USAGE_NOTE, ""))
    if note:
        scope = ""
    if not model and not note and sources.USAGE_KEYS.isdisjoint(attributes):
        # Most spans with an operation are agents and tools, which have no counts.
        return Usage(problem=_unknown_counts(attributes, NO_USAGE, model))
    counts = _unpacked(attributes)
    rows = sources.rows_for(frozenset(counts), scope, model)
    usage = _fullest([_read(row, counts) for row in rows])
    if note not in ("", CORRECTED, REPEATED):
        problem = note
    elif note:
        problem = usage.problem
    else:
        problem = usage.problem or _unknown_counts(attributes, usage, model)
    return Usage(model, *usage[1:-1], problem)


def write_usage(attributes: dict[str, Any], usage: Usage, scope: str = "") -> None:
    """Leave just `usage` on a span, in the GenAI conventions. Reading it again gives the same record."""
    for key in list(filter(_holds_counts, attributes)):
        if key not in sources.BARE_KEYS or first_text(attributes, sources.MODEL_NAMES):
            del attributes[key]
    if usage.problem:
        attributes[keys.USAGE_NOTE] = usage.problem
    if not usage.total:
        return

    attributes[keys.INPUT_TOKENS] = usage.input
    attributes[keys.OUTPUT_TOKENS] = usage.output
    if usage.cache_read:
        attributes[sources.CACHE_READ] = usage.cache_read
    if usage.cache_write:
        attributes[sources.CACHE_WRITE] = usage.cache_write
    if usage.reasoning:
        attributes[sources.REASONING] = usage.reasoning
    if not usage.problem:
        attributes.pop(keys.USAGE_NOTE, None)
        if scope.startswith(sources.DEPARTING_SCOPES):
            attributes[keys.USAGE_NOTE] = CORRECTED

    # A price needs these two, and only the conventions' keys stay when content is off.
    if usage.model and sources.REQUEST_MODEL not in attributes and sources.RESPONSE_MODEL not in attributes:
        attributes[sources.REQUEST_MODEL] = usage.model
    provider = first_text(attributes, sources.PROVIDER_NAMES)
    if provider and "gen_ai.system" not in attributes:
        attributes.setdefault(sources.PROVIDER, provider)


def langfuse_details(usage: Usage) -> dict[str, int]:
    """Langfuse's `usage_details`. Reasoning stays in the output: apart, it would be free for some models."""
    details = {"input": usage.fresh_input, "output": usage.output}
    if usage.cache_read:
        details["input_cached_tokens"] = usage.cache_read
    if usage.cache_write:
        details["input_cache_creation"] = usage.cache_write
    return details


def has_own_langfuse_units(attributes: Mapping[str, Any]) -> bool:
    """Whether the program has told Langfuse of units that the record lacks, such as seconds of audio."""
    details = _json_object(attributes.get(sources.LANGFUSE_DETAILS)) or {}
    return any(not sources.LANGFUSE_TOKENS.fullmatch(name) for name in details)


def first_text(attributes: Mapping[str, Any], names: tuple[str, ...]) -> str:
    for name in names:
        value = attributes.get(name)
        if value and isinstance(value, str):
            # MLflow writes each value as JSON.
            return value.strip('"')
    return ""


class _Reading(NamedTuple):
    """A span's counts by the keys of one source."""

    usage: Usage
    as_given: tuple[int, int]
    """The input and the output, before anything was added to them."""


def _read(source: Source, counts: Mapping[str, Any]) -> _Reading:
    problems: list[str] = []
    given_input = _count(counts, source.input, problems)
    given_output = _count(counts, source.output, problems)
    cache_read = _count(counts, source.cache_read, problems)
    cache_write = _count(counts, source.cache_write, problems)
    reasoning = _count(counts, source.reasoning, problems)
    total = _count(counts, source.total, problems)

    # Many libraries pass on whatever the provider says. A part that is larger than its whole, or that
    # is just what the total has beyond the input and the output, was left out of that whole.
    cache = cache_read + cache_write
    beyond = total - given_input - given_output
    total_shows_cache = beyond in (cache, cache + reasoning) and beyond != reasoning
    fresh_input = given_input
    if source.input_has_cache and cache <= given_input and not total_shows_cache:
        fresh_input -= cache

    output = given_output
    if source.output_has_reasoning == "no" or reasoning > given_output:
        output += reasoning
    elif source.output_has_reasoning == "twice" and 2 * reasoning <= given_output:
        output -= reasoning

    rest = total - fresh_input - cache - output
    if rest > 0 and given_input:
        # Gemini's thinking is billed as output, and some libraries have it only in the total.
        output += rest
        reasoning = reasoning or rest
    elif rest > 0:
        fresh_input += rest
        if not given_output:
            problems.append(f"it has a total of {total:,}, but no input and no output")
    elif 0 < total < fresh_input + given_output:
        problems.append(f"its total of {total:,} is less than {given_input:,} in and {given_output:,} out")

    usage = Usage("", fresh_input, cache_read, cache_write, output, reasoning, next(iter(problems), ""))
    return _Reading(usage, (given_input, given_output))


def _count(counts: Mapping[str, Any], spellings: tuple[str, ...], problems: list[str]) -> int:
    """The count under any of its spellings. Some exporters write it as text."""
    found = 0
    for key in spellings:
        if key not in counts:
            continue
        count = _whole_number(counts[key])
        if count is None:
            problems.append(f"{key} cannot be read as a count")
        elif found and count and count != found:
            problems.append(f"{key} is {count:,}, and {found:,} under another name")
        else:
            found = found or count
    return found


def _fullest(readings: list[_Reading]) -> Usage:
    """A span may have the keys of several sources, of which one knows of the cache and another does not."""
    if not readings:
        return NO_USAGE
    if len(readings) == 1:
        return readings[0].usage
    best = max(readings, key=lambda reading: (reading.usage.total, reading.usage[2:6]))
    for other in readings:
        if other.usage.total not in (0, best.usage.total) and other.as_given != best.as_given:
            problem = f"its counts add up to both {best.usage.total:,} and {other.usage.total:,}"
            return best.usage._replace(problem=problem)
    return best.usage


def _unknown_counts(attributes: Mapping[str, Any], usage: Usage, model: str) -> str:
    """Names an attribute of a model call that looks like a count, and that would have changed the record."""
    operation = attributes.get(keys.OPERATION)
    if operation:
        is_call = str(operation) in keys.MODEL_OPERATIONS
    else:
        is_call = bool(model) or attributes.get("openinference.span.kind") == "LLM"
    if not is_call:
        return ""
    for key in filter(_may_be_count, attributes):
        if key == sources.LANGFUSE_DETAILS or (usage.total and key in sources.USAGE_KEYS):
            continue
        inside = _json_object(attributes[key]) or {key: attributes[key]}
        count = max(_whole_number(value) or 0 for value in inside.values())
        if count and not _may_be_part(key, count, usage, has_output=operation != "embeddings"):
            return f"onetree does not know the count {key[:80]}"
    return ""


def _may_be_part(name: str, count: int, usage: Usage, *, has_output: bool) -> bool:
    """Whether an unknown count may only repeat or break down what the record has."""
    if "cache" in name.lower():
        return usage.input > usage.fresh_input and count <= usage.total
    if _REASONING_NAME.search(name):
        return count <= usage.output
    has_both_halves = usage.input > 0 and (usage.output > 0 or not has_output)
    return has_both_halves or count == usage.total


@lru_cache(maxsize=4096)
def _may_be_count(key: str) -> bool:
    name = key[:200]
    return bool(_COUNT_NAME.match(name)) and not _NO_COUNT_NAME.search(name)


@lru_cache(maxsize=4096)
def _holds_counts(key: str) -> bool:
    return key in sources.USAGE_KEYS or (key.startswith(sources.PREFIXES) and key not in sources.COST_KEYS)


def _unpacked(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A span's counts. Those inside a JSON object get keys of their own, as the table spells them."""
    counts = {key: attributes[key] for key in sources.USAGE_KEYS.intersection(attributes)}
    for key in (sources.MLFLOW_USAGE, sources.LANGFUSE_DETAILS):
        if key not in counts:
            continue
        inside = _json_object(counts[key])
        if inside is None:
            inside = {"input_tokens": counts[key]}
        elif key == sources.LANGFUSE_DETAILS:
            inside = _by_kind(inside)
        counts.update((f"{key}.{name}", value) for name, value in inside.items())
    return {key: value for key, value in counts.items() if value is not None}


def _by_kind(details: Mapping[str, Any]) -> dict[str, Any]:
    """Langfuse lets anyone name its counts, which do not overlap. It also takes OpenAI's nested usage."""
    counts = dict.fromkeys(sources.LANGFUSE_KINDS.values(), 0)
    unreadable = {}
    for name, value in details.items():
        kind = _langfuse_kind(name)
        if isinstance(value, Mapping):
            for part in value.keys() & {"cached_tokens", "cache_write_tokens", "reasoning_tokens"}:
                count = _whole_number(value[part]) or 0
                counts[_langfuse_kind(part)] += count
                counts[kind] -= count
        elif value is not None and _whole_number(value) is None:
            unreadable[kind] = value
        else:
            counts[kind] += _whole_number(value) or 0
    if counts["other_unit"]:
        # Langfuse adds up all units in its total.
        del counts["total"]
    return counts | unreadable


def _langfuse_kind(name: str) -> str:
    return next(kind for pattern, kind in sources.LANGFUSE_KINDS.items() if re.search(pattern, name, re.I))


def _json_object(value: Any) -> Mapping[str, Any] | None:
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return None
    if isinstance(value, Mapping):
        return value
    return None


def _whole_number(value: Any) -> int | None:
    try:
        found = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    if isinstance(value, bool) or not 0 <= found < _LARGEST_COUNT:
        return None
    return int(found)
