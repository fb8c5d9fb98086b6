"""Sends requests that are no A2A calls, and signed ones. Prints the trace headers that each one arrived with."""

import json

import httpx
import httpx2
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from opentelemetry import baggage, context, trace

import onetree
from onetree.testing import capture

CALL = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": {"parts": []}}}
OWN = f"00-{'a' * 32}-{'b' * 16}-01"
SIGNER = SigV4Auth(Credentials("made-up", "made-up"), "bedrock-agentcore", "us-east-1")


def sign(request):
    unsigned = AWSRequest(request.method, str(request.url), dict(request.headers), request.content)
    SIGNER.add_auth(unsigned)
    request.headers.update(dict(unsigned.headers))
    return request


def verifies(request):
    """As AWS checks it: over the headers that the signature names."""
    said = dict(part.strip(",").split("=") for part in request.headers["authorization"].split()[1:])
    headers = {name: request.headers[name] for name in said["SignedHeaders"].split(";")}
    got = AWSRequest(request.method, str(request.url), headers, request.content)
    got.context["timestamp"] = headers["x-amz-date"]
    return (
        SIGNER.signature(SIGNER.string_to_sign(got, SIGNER.canonical_request(got)), got) == said["Signature"]
    )


def send(library, url, *, signed=False, times=1, **options):
    arrived = []

    def answer(request):
        arrived.append(request)
        return library.Response(200, json={})

    client = library.Client(transport=library.MockTransport(answer))
    request = client.build_request("POST", url, **options)
    for _ in range(times):
        client.send(sign(request) if signed else request)
    found = {name: arrived[-1].headers.get(name) for name in ("traceparent", "tracestate", "baggage")}
    return found | {"verifies": signed and all(map(verifies, arrived))}


onetree.setup("app")
context.attach(baggage.set_baggage("mine", "1"))
seen = {"outside a question": send(httpx, "http://gateway.internal")}
with onetree.session("chat", user="ada"), capture() as spans:
    with trace.get_tracer("app").start_as_current_span("chat") as span:
        seen["httpx"] = send(httpx, "http://gateway.internal")
        seen["httpx2"] = send(httpx2, "https://api.example.com")
        seen["own"] = send(httpx, "http://gateway.internal", headers={"traceparent": OWN})
        seen["signed"] = send(httpx, "https://api.example.com", signed=True)
    seen["spans"] = [each.name for each in spans]
    seen["retried"] = send(httpx, "http://child", json=CALL, signed=True, times=2)
    seen["signed own"] = send(httpx, "http://child", json=CALL, signed=True, headers={"traceparent": OWN})
    seen["own baggage"] = send(httpx, "https://agent.example.com", json=CALL, headers={"baggage": "by=hand"})
ids = span.get_span_context()
seen["chat"] = f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"
print(json.dumps(seen))
