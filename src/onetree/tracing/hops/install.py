"""Switches on the hops in every client library, and in gRPC's servers. It imports none of them."""

from collections.abc import Sequence

from opentelemetry.trace import Tracer

from onetree.tracing.hops.client import ClientHops
from onetree.tracing.patches import a2a, aiohttp, fasta2a, grpc, httpx, requests


def trace_calls(tracer: Tracer, peers: Sequence[str] | None) -> ClientHops:
    hops = ClientHops(tracer, peers)
    httpx.wrap_requests(hops)
    requests.wrap_requests(hops)
    aiohttp.wrap_requests(hops)
    grpc.wrap_channels(hops)
    grpc.wrap_servers(tracer)
    fasta2a.carry_sessions()
    a2a.learn_context_ids()
    a2a.learn_addresses(hops)
    a2a.replace_plugin_client_spans()
    return hops
