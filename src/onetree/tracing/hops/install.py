"""Switches on the hops in client libraries, gRPC's servers and web apps. It imports none of them."""

from functools import partial
from typing import Any

from opentelemetry.trace import Tracer

from onetree.tracing import sessions
from onetree.tracing.a2a_wire import methods
from onetree.tracing.hops import asgi, request_span, wsgi
from onetree.tracing.hops.client import ClientHops
from onetree.tracing.hops.httpx_client import begin_hop
from onetree.tracing.host import a2a, aiohttp, apps, fasta2a, grpc, httpx, requests


def trace_calls(tracer: Tracer) -> ClientHops:
    hops = ClientHops(tracer)
    httpx.watch_requests(partial(begin_hop, hops))
    requests.add_headers(hops.headers_for)
    aiohttp.add_headers(hops.headers_for)
    grpc.wrap_methods(partial(_grpc_method, hops))
    grpc.intercept_servers(partial(_grpc_interceptor, tracer))
    fasta2a.carry_context(on_context_id=sessions.adopt)
    a2a.report_context_ids(to=sessions.adopt)
    a2a.report_http_json_addresses(to=hops.expect_http_json)
    a2a.skip_plugin_client_spans(_gets_hop)
    return hops


def trace_requests(app: Any) -> Any:
    """Switch on the tracing of one web app, and return the app to serve."""
    apps.when_a_view_raises(request_span.note_caught_error)
    if not apps.is_asgi(app):
        return apps.in_front_of(app, wsgi.serve)
    apps.add_innermost_middleware(app, asgi.HopMiddleware)
    return apps.in_front_of(app, asgi.serve)


def _gets_hop(binding: str) -> bool:
    return binding in (methods.JSON_RPC, methods.HTTP_JSON, methods.GRPC) and not sessions.is_raw()


# grpcio is optional. These two run only in a program that has imported it.
def _grpc_method(hops: ClientHops, method: Any, path: str, target: str) -> Any:
    from onetree.tracing.hops.grpc_client import GrpcMethod

    call = methods.grpc_call(path)
    if call:
        return GrpcMethod(method, hops, call, path, target)
    return method


def _grpc_interceptor(tracer: Tracer) -> object:
    from onetree.tracing.hops.grpc_server import HopInterceptor

    return HopInterceptor(tracer)
