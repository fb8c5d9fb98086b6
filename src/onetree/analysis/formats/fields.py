"""Ids, times and the like, as the formats spell them."""

import re
from base64 import b64decode
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

from onetree.export.otlp import kind_name
from onetree.tracing import keys
from onetree.tracing.span import KINDS, Span

_HEX = re.compile(r"(?:0x)?([0-9a-fA-F]+)")
_BASE64 = re.compile(r"[\w+/-]{11}=?|[\w+/-]{22}(?:==)?", re.ASCII)
_NUMBER = re.compile(r"\d{1,20}(?:\.\d+)?(?:e\+\d\d)?", re.ASCII)
_SNAKE = re.compile(r"_([a-z])")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def identifier(value: Any, digits: int = 16, *, base64: bool = False) -> str:
    """In lower-case hex. An id of another form, such as Langfuse allows, stays as it is."""
    if type(value) is int:
        return f"{value % 16**digits:0{digits}x}"
    if not isinstance(value, str) or not value.strip():
        raise ValueError("a span has no id, or one that is neither text nor an integer")
    value = value.strip()
    found = _HEX.fullmatch(value)
    if found:
        return found[1].lower().zfill(digits)
    if base64 and _BASE64.fullmatch(value):
        return b64decode(f"{value}==", "-_").hex().zfill(digits)
    return str(value)


@lru_cache(maxsize=1024, typed=True)
def trace_id(value: Any, *, base64: bool = False) -> str:
    return identifier(value, 32, base64=base64)


@lru_cache(maxsize=1024, typed=True)
def parent_id(value: Any, *, base64: bool = False) -> str | None:
    if not value:
        return None
    found = identifier(value, base64=base64)
    if not found.strip("0"):
        return None
    return found


@lru_cache(maxsize=64)
def kind(value: Any) -> str:
    """From 2, "SPAN_KIND_SERVER", "SpanKind.SERVER" or "server"."""
    if isinstance(value, int | float) or str(value).isdecimal():
        return kind_name(int(value))
    word = str(value).lower()
    return next((name for name in KINDS if word.endswith(name)), "internal")


def nanoseconds(value: Any, unit: int = 1) -> int:
    """A time that is given as a number of `unit` nanoseconds since 1970."""
    # Older JavaScript exporters write a 64-bit number in two halves.
    if isinstance(value, dict):
        value = value["high"] << 32 | value["low"] & 0xFFFFFFFF
    time = int(value or 0) * unit
    if not 0 <= time < 1 << 63:
        raise ValueError("a span's time is out of range")
    return time


def moment(value: str | datetime) -> int:
    """An ISO 8601 time in nanoseconds. Without a zone it is UTC."""
    if isinstance(value, datetime):
        time = value
    else:
        time = datetime.fromisoformat(value)
    return nanoseconds((time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1), 1000)


def any_time(value: Any) -> int:
    """In nanoseconds, from ISO 8601, a number in any usual unit, or JavaScript's seconds and nanoseconds."""
    match value:
        case [seconds, rest] | {"0": seconds, "1": rest}:
            return nanoseconds(int(seconds) * 10**9 + int(rest))
    if isinstance(value, str) and not _NUMBER.fullmatch(value):
        return moment(value)
    return nanoseconds(Decimal(str(value)) * unit_of(value))


def unit_of(time: str | float) -> int:
    """How many nanoseconds are the unit of a time since 1970. Its size tells, for any date after 1973."""
    if not _NUMBER.fullmatch(str(time)):
        raise ValueError(f"the unit of a time or a duration cannot be told from {time!r}")
    return next((unit for unit in (10**9, 10**6, 10**3) if float(time) * unit < 10**20), 1)


def tagged_scope(tags: dict[str, Any], part: str) -> str:
    """Takes the scope's "name" or "version" out of the tags, where Jaeger and Zipkin have it."""
    new = tags.pop(f"otel.scope.{part}", "")
    old = tags.pop(f"otel.library.{part}", "")
    return str(new or old)


def camel_case(key: str) -> str:
    if "_" in key:
        return _SNAKE.sub(lambda found: found[1].upper(), key)
    return key


def guess_scope(span: Span) -> str:
    """For formats that leave out which library made a span. Rules need to know the noisy ones."""
    if span.name.startswith(("a2a.server.", "a2a.client.", "a2a.utils.")):
        return "a2a-python-sdk"
    if span.name.endswith((" http send", " http receive")):
        return "opentelemetry.instrumentation.asgi"
    if span.name.startswith("fastapi."):
        return "fastapi"
    if "mcp.method.name" in span.attributes:
        return "mcp-python-sdk"
    return ""


def guess_kind(span: Span) -> str:
    """For Langfuse, which does not keep a span's kind."""
    given = span.attributes.keys()
    if "mcp.method.name" in given:
        if "MCP send " in span.name:
            return "client"
        return "server"
    if given & {"http.target", "http.route", "url.path"}:
        return "server"
    if given & {"http.url", "url.full", keys.METHOD}:
        return "client"
    return "internal"
