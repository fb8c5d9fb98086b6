"""Reads a file's spans, whether it is packed, protobuf, JSON or lines of JSON, or says what is wrong."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import IO

from google.protobuf.message import DecodeError

from onetree.analysis.formats import console, fields, langsmith, zipkin
from onetree.analysis.formats.documents import MALFORMED, UnknownFormat, span_or_object, spans_in
from onetree.analysis.monocle import in_usual_terms
from onetree.analysis.text import label
from onetree.errors import Problem
from onetree.export.otlp import from_otlp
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
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_COLLECTOR_DEBUG = re.compile(r"ResourceSpans #\d")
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
        objects += chunk.count(b"{") + chunk.count(b"[")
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
        spans = [span for request in _requests_in(data) for span in from_otlp(request)]
    if not all(len(span.trace_id) == 32 and len(span.id) == 16 for span in spans):
        raise DecodeError
    return spans


def _requests_in(data: bytes) -> Iterator[bytes]:
    """The Collector writes the length of each request before it."""
    end = 0
    while end < len(data):
        start = end + 4
        end = start + int.from_bytes(data[end:start])
        if not start < end <= len(data):
            raise DecodeError
        yield data[start:end]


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
        except MALFORMED as error:
            raise _malformed(error, name, 1) from None
        if _COLLECTOR_DEBUG.search(whole):
            raise Problem(
                f"{name} is the output of the Collector's debug exporter, which is not a data format. "
                "Use its file exporter, which writes OTLP."
            ) from None
        raise


def _json(lines: Iterable[str], name: str) -> list[Span]:
    decoder = json.JSONDecoder(object_hook=span_or_object)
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
                spans += spans_in(document)
            except MALFORMED as error:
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
        if not line.isspace():
            closed = line[-80:].rstrip().endswith(("}", "]"))
    text = "".join(held)
    held.clear()
    yield first, text


def _malformed(error: Exception, name: str, line: int) -> Problem:
    if isinstance(error, UnknownFormat):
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
