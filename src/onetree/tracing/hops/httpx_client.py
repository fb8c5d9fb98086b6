"""Hops through httpx and httpx2. The stock httpx span ends with the headers, when a stream has only begun."""

import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from opentelemetry import propagate, trace
from opentelemetry.instrumentation.utils import (
    is_http_instrumentation_enabled,
    is_instrumentation_enabled,
    suppress_http_instrumentation,
)

from onetree.tracing import keys, peers, sessions
from onetree.tracing.a2a_wire.cards import CARD_METHOD, CARD_PATHS
from onetree.tracing.a2a_wire.methods import HTTP_JSON, VERSION_HEADER, Call, json_rpc_call
from onetree.tracing.a2a_wire.responses import json_object, json_rpc_request
from onetree.tracing.hops.client import ClientHop, ClientHops
from onetree.tracing.hops.hop import watching
from onetree.tracing.host.headers import add_trace_headers

if TYPE_CHECKING:
    from httpx import AsyncClient, Client, Request


@watching
def begin_hop(
    hops: ClientHops,
    client: "AsyncClient | Client",
    request: "Request",
    is_in_process: bool,
    sending: ExitStack,
) -> ClientHop | None:
    """Put the trace context into a request. If it is an A2A call, add the session and start its span."""
    if not is_instrumentation_enabled():
        return None
    call = _call_in(hops, client, request)
    if not call:
        _add_trace_context(request)
        return None

    url = str(request.url)
    inside = hops.context_for(url, in_process=is_in_process)
    headers: dict[str, str] = {}
    hop = hops.begin(call, url, headers, _describe(request), inside)
    add_trace_headers(request.headers, headers)
    if not hop:
        sending.enter_context(sessions.attached(inside))  # The stock instrumentor injects once more.
        return None

    hop.deadline = request.extensions.get(keys.DEADLINE_EXTENSION)
    sending.push(lambda _, error, __: error and hop.end(error))
    if is_in_process:  # The app runs in this context, and its own instrumentation must stay on.
        sending.enter_context(sessions.attached(trace.set_span_in_context(hop.span)))
    else:
        sending.enter_context(suppress_http_instrumentation())
    if not hop.is_watched:
        return None
    return hop


def _add_trace_context(request: "Request") -> None:
    """A model gateway or a webhook that traces can then join the tree. It gets no baggage."""
    if "traceparent" in request.headers or not is_http_instrumentation_enabled():
        return
    headers: dict[str, str] = {}
    propagate.inject(headers, peers.to(peers.ANY_HOST))
    add_trace_headers(request.headers, headers)


def _call_in(hops: ClientHops, client: "AsyncClient | Client", request: "Request") -> Call | None:
    verb = request.method
    path = request.url.path
    if verb == "GET" and path.endswith(CARD_PATHS):
        return Call(CARD_METHOD, "", HTTP_JSON)

    body = b""
    if verb == "POST" and type(request.stream).__name__ == "ByteStream":  # Others can be read only once.
        body = request.read()
    rpc = json_rpc_request(body)
    if "method" in rpc:
        _repeat_mcp_context(rpc, request)
        return json_rpc_call(rpc)

    call = hops.http_json_call(verb, path, request.url, request.headers.get(VERSION_HEADER))
    if not call:
        return None
    # a2a-sdk 1.x adds the header to a client that it is given, which may call other APIs as well.
    is_shared_client = VERSION_HEADER in client.headers and "a2a.client" in sys.modules
    if is_shared_client and not hops.http_json_call(verb, path, request.url, None):
        return None
    return call._replace(params=json_object(body) | call.params)


def _repeat_mcp_context(rpc: dict[str, Any], request: "Request") -> None:
    """MCP carries the trace context in `_meta`, but many servers and gateways read only the headers."""
    match rpc:
        case {"params": {"_meta": dict(meta)}}:
            for name in ("traceparent", "tracestate"):
                value = meta.get(name)
                if isinstance(value, str) and value.isascii() and value.isprintable():
                    add_trace_headers(request.headers, {name: value.strip()})


def _describe(request: "Request") -> dict[str, Any]:
    url = request.url
    return {
        "http.request.method": request.method,
        "url.full": str(url),
        "server.address": url.host,
        "server.port": url.port or (443 if url.scheme == "https" else 80),
    }
