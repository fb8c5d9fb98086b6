"""Tells a file's format by its content, and reads its spans."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

from google.protobuf.message import DecodeError

from onetree.analysis.formats import console, fields, jaeger, langfuse, langsmith, otlp_json, records, zipkin
from onetree.analysis.monocle import in_usual_terms
from onetree.analysis.text import label
from onetree.errors import Problem
from onetree.export.otlp import from_otlp
from onetree.tracing import keys
from onetree.tracing.conventions import parsed
from onetree.tracing.policy.corrections import mark_failure
from onetree.tracing.span import Span

MAX_BYTES = 500_000_000
_MAX_GZIP_RATIO = 300
"""Traces unpack to between 5 and 100 times their size. One byte that is repeated unpacks to 1,000 times."""
_BYTES_PER_OBJECT = 10
"""The least that a trace has, on average, for each JSON object or list. Each takes 70 bytes of memory."""

_FORMATS = (
    "onetree reads OTLP (JSON or protobuf), the JSON of Jaeger, Zipkin, Langfuse, Phoenix, MLflow, "
    "LangSmith, CloudWatch, JavaScript's spans and Python's console exporter, and flat lists of spans."
)
_MALFORMED = (AttributeError, LookupError, OverflowError, TypeError, ValueError)
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_COLLECTOR_DEBUG = re.compile(r"ResourceSpans #\d")
_WRAPPERS = {*otlp_json.REQUEST_KEYS, "data", "trace", "traces", "result", "results", "events", "runs"}
_SPACE = re.compile(r"\s*")


def too_large(name: str) -> Problem:
    return Problem(
        f"{name} is larger than {MAX_BYTES // 10**6} MB. Export fewer traces, or split it by lines."
    )


def read(stream: IO[bytes] | gzip.GzipFile, name: str) -> list[Span]:
    """At least one span, or a `Problem` that says what is wrong with the file called `name`."""
    data = _bounded(stream, name)
    try:
        if data.startswith(b"\x1f\x8b"):
            data = _bounded(gzip.GzipFile(fileobj=io.BytesIO(data)), name, packed=len(data))
        if _is_protobuf(data):
            spans = _protobuf(data)
        else:
            spans = _text(data, name)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise Problem(f"{name} is gzip that is truncated or damaged. Copy it again.") from None
    except DecodeError:
        raise Problem(f"{name} is truncated or damaged, or is protobuf but not OTLP traces.") from None
    except UnicodeError:
        raise Problem(
            f"{name} is neither UTF-8 text nor OTLP protobuf, or is truncated. {_FORMATS}"
        ) from None
    except RecursionError:
        raise Problem(f"{name} has JSON that is nested too deeply to be a trace.") from None
    if not spans:
        raise Problem(f"{name} holds no spans.")
    for span in spans:
        span.scope = span.scope or fields.guess_scope(span)
        mark_failure(span)
    langsmith.remove_sums(spans)
    return zipkin.one_span_for_each_id(list(map(in_usual_terms, spans)))


def _bounded(stream: IO[bytes] | gzip.GzipFile, name: str, packed: int = MAX_BYTES) -> bytes:
    """Refuses, before any of it is parsed, what would take far more memory than a trace of its size."""
    held = io.BytesIO()
    objects = 0
    while chunk := stream.read(1 << 20):
        size = held.tell() + len(chunk)
        objects = objects + chunk.count(b"{") + chunk.count(b"[")
        if size > MAX_BYTES:
            raise too_large(name)
        if objects > 500_000 + size // _BYTES_PER_OBJECT:
            raise Problem(f"{name} is not a trace: it is mostly empty objects or lists.")
        if size > 4_000_000 + packed * _MAX_GZIP_RATIO:
            raise Problem(
                f"{name} unpacks to over {_MAX_GZIP_RATIO} times its size. If it is a trace, unzip it first."
            )
        held.write(chunk)
    return held.getvalue()


def _is_protobuf(data: bytes) -> bool:
    """A request starts with the byte of a line feed, and so may text."""
    bare = data[:1] == b"\n" and data[1:2] != b"\0" and _BINARY.search(data, 0, 100_000)
    return bool(bare or (data[:1] == b"\0" and data[4:5] == b"\n"))


def _protobuf(data: bytes) -> list[Span]:
    if data[0]:
        spans = from_otlp(data)
    else:
        spans = []
    position = 0
    # The Collector writes the length of each request before it.
    while not data[0] and position < len(data):
        start = position + 4
        size = int.from_bytes(data[position : position + 4])
        if not size or (position := start + size) > len(data):
            raise DecodeError
        spans += from_otlp(data[start:position])
    if not all(len(span.trace_id) == 32 and len(span.id) == 16 for span in spans):
        raise DecodeError
    return spans


def _text(data: bytes, name: str) -> list[Span]:
    text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data))
    try:
        return _json(text, name)
    except Problem:
        text.seek(0)
        whole = text.read()
        try:
            spans = list(console.among_other_output(whole))
            if spans:
                return spans
        except _MALFORMED as error:
            raise _malformed(error, name, 1) from None
        if _COLLECTOR_DEBUG.search(whole):
            raise Problem(
                f"{name} is the output of the Collector's debug exporter, which is not a data format. "
                "Use its file exporter, which writes OTLP."
            ) from None
        raise


def _json(lines: Iterable[str], name: str) -> list[Span]:
    decoder = json.JSONDecoder(object_hook=_early)
    spans: list[Span] = []
    empty = True
    for line, text in _pieces(lines):
        position = 0
        while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            if empty and text[position] not in "{[":
                raise Problem(f"{name} is in an unknown format: line {line} is not JSON. {_FORMATS}")
            empty = False
            try:
                document, position = decoder.raw_decode(text, position)
                spans += _spans_in(document)
            except _MALFORMED as error:
                raise _malformed(error, name, line) from None
    if empty:
        raise Problem(f"{name} is empty.")
    return spans


def _pieces(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Runs of lines, each with its first line's number, cut only where one document follows another."""
    held: list[str] = []
    first = 1
    closed = False
    for number, line in enumerate(lines, 1):
        if line.isspace() and not held:
            first = number + 1
            continue
        if closed and line[0] in "{[":
            yield first, "".join(held)
            first = number
            held = []
        held.append(line)
        if line.isspace():
            closed = closed
        else:
            closed = line[-80:].rstrip().endswith(("}", "]"))
    text = "".join(held)
    held.clear()
    yield first, text


def _early(given: dict[str, Any]) -> Any:
    """Makes each span as soon as it is parsed, since a large document's JSON takes four times the memory."""
    is_otlp = "startTimeUnixNano" in given or "start_time_unix_nano" in given
    # CloudWatch's records have OTLP's times, but hold their own resource, and their attributes as an object.
    is_record = is_otlp and ("resource" in given or isinstance(given.get("attributes"), dict))
    if (is_otlp and not is_record) or "operationName" in given:
        # A malformed item is tried again, and reported, once its place is known.
        with suppress(*_MALFORMED):
            if "operationName" in given:
                return jaeger.span(given)
            return otlp_json.span(given)
    return given


def _spans_in(document: Any) -> Iterator[Span]:
    stack = [document]
    trace_id = None
    while stack:
        match found := stack.pop():
            case Span():
                yield found
            case [{"field": str(), "value": _}, *_]:
                # This is a row of CloudWatch's Logs Insights, which may be a line of any log.
                row = {cell["field"]: cell.get("value") for cell in found}
                if records.in_columns(row) or records.is_span(row, None):
                    stack.append(row)
            case list():
                stack += reversed(found)
            case dict() if not otlp_json.RESOURCE_KEYS.isdisjoint(found):
                yield from otlp_json.resource_spans(found)
            case {"spans": _, "traceID": _} | {"spans": _, "processes": _}:
                yield from jaeger.trace(found)
            case {"context": {"span_id": _}}:
                yield records.span(found, trace_id)
            case {"post": _} | {"patch": _}:
                stack.append(langsmith.joined([*(found.get("post") or ()), *(found.get("patch") or ())]))
            case {"run_type": _}:
                yield from map(records.span, langsmith.as_records(found))
            case {"info": dict(info), "data": {"spans": spans}}:
                yield from _mlflow_trace(info, spans)
            case {"observations": _}:
                yield from langfuse.download(found)
            case {"id": _, "type": _} if "startTime" in found or "start_time" in found:
                yield langfuse.span(found)
            case {"context.span_id": dict() | list()}:
                stack.append(list(records.rows(found)))
            case {"spans": list(spans)} if "span_id" not in found and "spanId" not in found:
                trace_id = found.get("trace_id") or found.get("traceId")
                stack.append(spans)
            case {"severityNumber": _} | {"observedTimeUnixNano": _}:
                # CloudWatch keeps log records beside the spans.
                pass
            case dict() if records.in_columns(found):
                stack.append(records.in_columns(found))
            case dict() if records.is_span(found, trace_id):
                yield records.span(found, trace_id)
            case {"@message": record} | {"message": record, "ingestionTime": _}:
                # CloudWatch's console and its log streams have these around a record of any other format.
                stack.append(parsed(record))
            case dict() if wrappers := found.keys() & _WRAPPERS:
                stack += [found[key] or [] for key in wrappers]
            case dict() if found.keys() <= {"resource", "schemaUrl", "resourceMetrics", "resourceLogs"}:
                # This is an empty batch, or another signal in the Collector's file.
                pass
            case _:
                raise _Unknown


def _mlflow_trace(info: dict[str, Any], spans: Iterable[dict[str, Any]]) -> Iterator[Span]:
    """MLflow keeps the session and the user beside the spans."""
    metadata = info.get("trace_metadata") or info.get("request_metadata") or {}
    for span in map(records.span, spans):
        for name, key in (("mlflow.trace.session", keys.SESSION), ("mlflow.trace.user", keys.USER)):
            if metadata.get(name):
                span.attributes.setdefault(key, metadata[name])
        yield span


class _Unknown(ValueError):
    """JSON that is no known format."""


def _malformed(error: Exception, name: str, line: int) -> Problem:
    if isinstance(error, _Unknown):
        return Problem(f"{name} is in an unknown format: the JSON at line {line} is not a trace. {_FORMATS}")
    if not isinstance(error, json.JSONDecodeError):
        if isinstance(error, KeyError):
            reason = f"{error} is missing"
        else:
            reason = str(error)
        return Problem(f"{name} has a malformed span in the JSON at line {line}: {label(reason, 120)}.")
    text = error.doc.rstrip()
    line += text.count("\n", 0, error.pos)
    # The parser points at the start of a string, a number or a word that the end cuts through.
    if error.msg.startswith("Unterminated") or re.fullmatch(r"[\w.+\\-]*", text[error.pos :]):
        return Problem(f"{name} is truncated: its JSON breaks off at line {line}. Export or copy it again.")
    reason = error.msg.removesuffix(" at")
    return Problem(
        f"{name} is not valid JSON, or is truncated, at line {line}, column {error.colno}: {reason}."
    )
