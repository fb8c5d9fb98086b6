"""The span of an HTTP request, for an app that has no HTTP instrumentation of its own.

The stock middleware also makes metrics, and starts a span for each chunk. That costs more than the whole hop.
"""

import sys
from collections.abc import Mapping
from typing import Any

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.instrumentation.utils import is_http_instrumentation_enabled
from opentelemetry.sdk.trace import Span as LiveSpan
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.util.http import get_excluded_urls

from onetree.tracing import keys, sessions
from onetree.tracing.guard import suppress_errors
from onetree.tracing.hops.server import tracer
from onetree.tracing.host.opentelemetry import notes_on
from onetree.tracing.live_node import withdraw

tracing_request = suppress_errors("trace a request")

_EXCLUDED = get_excluded_urls("STARLETTE")
"""OTEL_PYTHON_STARLETTE_EXCLUDED_URLS, or else OTEL_PYTHON_EXCLUDED_URLS."""
_REQUEST_SPAN = context.create_key("onetree-request-span")
_CAUGHT = "the error that the framework has caught"


def describe(verb: str, scheme: str, path: str, server: tuple[str, int | None] | None) -> dict[str, Any]:
    """The query is left out, as it may hold secrets."""
    described: dict[str, Any] = {"http.request.method": verb, "url.scheme": scheme, "url.path": path}
    if server:
        described["server.address"] = server[0]
        described["server.port"] = server[1] or 0
    return described


def is_wanted(described: Mapping[str, Any]) -> bool:
    address = f"{described.get('server.address', '')}:{described.get('server.port', '')}"
    url = f"{described['url.scheme']}://{address}{described['url.path']}"
    return is_http_instrumentation_enabled() and not _EXCLUDED.url_disabled(url)


def is_open_around() -> bool:
    """Whether the current span is a server's, as when a middleware around the app has opened it."""
    span = trace.get_current_span()
    return getattr(span, "kind", None) is SpanKind.SERVER and span.is_recording()


class RequestSpan:
    def __init__(self, caller: Context, described: dict[str, Any], route: str | None) -> None:
        name = described["http.request.method"]
        attributes = dict(described)
        if route:
            name = f"{name} {route}"
            attributes["http.route"] = route
        with sessions.attached(caller):
            self._span = tracer.start_span(name, kind=SpanKind.SERVER, attributes=attributes)
        inside = trace.set_span_in_context(self._span, caller)
        self.inside = context.set_value(_REQUEST_SPAN, self._span, inside)
        self.status = 0

    @tracing_request
    def end(self, error: Exception | None = None) -> None:
        span = self._span
        if not isinstance(span, LiveSpan) or not span.is_recording():
            return
        error = error or notes_on(span).pop(_CAUGHT, None)
        if self.status:
            span.set_attribute("http.response.status_code", self.status)
        if error:
            span.record_exception(error)
        # A hop has said more exactly what went wrong.
        if span.status.is_ok and error:
            span.set_attribute(keys.ERROR_TYPE, type(error).__name__)
            span.set_status(StatusCode.ERROR, f"{type(error).__name__}: {error}")
        elif span.status.is_ok and self.status >= 500:
            span.set_attribute(keys.ERROR_TYPE, str(self.status))
            span.set_status(StatusCode.ERROR, f"HTTP {self.status}")
        span.end()


def note_caught_error(*_: object, **__: object) -> None:
    """Keep the exception that is being handled for the request's span, which may not be the current one."""
    notes_on(context.get_value(_REQUEST_SPAN))[_CAUGHT] = sys.exception()


class _Connection(sessions.RequestSession):
    """A WebSocket carries many questions, so the session of one is not that of the others."""

    @property
    def entries(self) -> dict[str, str]:
        return {}

    def switch_content_off(self) -> None:
        """Nor does its content-off hold for the others."""


def for_websocket() -> Context:
    """A context in which each question starts a trace. A socket's own span would hold them all, for hours."""
    inside = context.get_current()
    with tracing_request:
        withdraw(trace.get_current_span(), with_all_inside=False)
        # Flask's instrumentor would open a server span for the socket if it found `INVALID_SPAN` itself.
        no_span = trace.NonRecordingSpan(trace.INVALID_SPAN_CONTEXT)
        inside = trace.set_span_in_context(no_span, sessions.begin_request(_Connection()))
    return inside
