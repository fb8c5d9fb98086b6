"""Tells the format of a JSON document by its keys, and finds the spans in it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from onetree.analysis.formats import jaeger, langfuse, langsmith, otlp_json, records
from onetree.tracing import keys
from onetree.tracing.conventions import parsed
from onetree.tracing.span import Span

MALFORMED = (AttributeError, LookupError, OverflowError, TypeError, ValueError)
_WRAPPERS = {*otlp_json.REQUEST_KEYS, "data", "trace", "traces", "result", "results", "events", "runs"}


def span_or_object(given: dict[str, Any]) -> Any:
    """Makes each span as soon as it is parsed, since a large document's JSON takes four times the memory."""
    is_otlp = "startTimeUnixNano" in given or "start_time_unix_nano" in given
    # CloudWatch's records have OTLP's times, but hold their own resource, and their attributes as an object.
    is_record = is_otlp and ("resource" in given or isinstance(given.get("attributes"), dict))
    if (is_otlp and not is_record) or "operationName" in given:
        # A malformed item is tried again, and reported, once its place is known.
        with suppress(*MALFORMED):
            if "operationName" in given:
                return jaeger.span(given)
            return otlp_json.span(given)
    return given


def spans_in(document: Any) -> Iterator[Span]:
    stack = [document]
    trace_id = None
    while stack:
        found = stack.pop()
        match found:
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
            case dict() if not _WRAPPERS.isdisjoint(found):
                stack += [found[key] or [] for key in found if key in _WRAPPERS]
            case dict() if found.keys() <= {"resource", "schemaUrl", "resourceMetrics", "resourceLogs"}:
                # This is an empty batch, or another signal in the Collector's file.
                pass
            case _:
                raise UnknownFormat


def _mlflow_trace(info: dict[str, Any], spans: Iterable[dict[str, Any]]) -> Iterator[Span]:
    """MLflow keeps the session and the user beside the spans."""
    metadata = info.get("trace_metadata") or info.get("request_metadata") or {}
    for span in map(records.span, spans):
        for name, key in (("mlflow.trace.session", keys.SESSION), ("mlflow.trace.user", keys.USER)):
            if metadata.get(name):
                span.attributes.setdefault(key, metadata[name])
        yield span


class UnknownFormat(ValueError):
    """JSON that is no known format."""
