"""Finds what the `ConsoleSpanExporter` of OpenTelemetry's Python SDK prints, among a program's output."""

import json
import re
from collections.abc import Iterator

from onetree.analysis.formats import records
from onetree.tracing.span import Span

_START = re.compile(r'\{\s*"name":\s*"(?:[^"\\\n]|\\.){0,5000}",\s*"context":\s*\{\s*"trace_id"')
_CUT_START = re.compile(r'\{\s*\n\s+"name":[^{}]*(?:\{[^{}]*)?\Z')


def among_other_output(text: str) -> Iterator[Span]:
    """The spans in a program's output, which has its own prints and logs between them."""
    decoder = json.JSONDecoder()
    position = 0
    while found := _START.search(text, position):
        given, position = decoder.raw_decode(text, found.start())
        yield records.span(given)
    if position and _CUT_START.search(text, position):
        raise json.JSONDecodeError("Expecting value", text, len(text))
