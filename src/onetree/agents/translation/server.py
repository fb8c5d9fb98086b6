"""Serves A2A 1.0, over JSON-RPC and HTTP+JSON, in front of an app of 0.3. Other requests pass unchanged."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass

from sse_starlette.sse import EventSourceResponse
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from onetree.agents.request_body import AppWithBody, RequestBody
from onetree.agents.translation.inner import Inner
from onetree.agents.translation.methods import Methods
from onetree.agents.translation.stored import StoredTasks
from onetree.tracing.a2a_wire import errors, routes
from onetree.tracing.a2a_wire.conversion import set_fields
from onetree.tracing.a2a_wire.errors import CallError
from onetree.tracing.a2a_wire.methods import METHODS, STREAMING, VERSION_HEADER
from onetree.tracing.a2a_wire.shapes import Json, Malformed

_SEND_JSON = "Send the body as application/json."


def named_version(request: Request) -> str:
    """The version that the request names, without its patch number. Empty if it names none."""
    named = request.headers.get(VERSION_HEADER) or request.query_params.get("A2A-Version", "")
    return ".".join(named.strip().split(".")[:2])


def _speaks_version_of(request: Request) -> bool:
    """The names of the two versions never collide, so either is served whichever the request names."""
    return named_version(request) in ("", "0.3", "1", "1.0")


@dataclass
class _JsonRpc:
    method: str
    call: Json
    """Empty if the body was of another type than JSON."""

    def params(self) -> object:
        if not self.call:
            raise CallError(_SEND_JSON, errors.WRONG_CONTENT_TYPE)
        if self.call.get("params") is None:
            return {}
        return self.call["params"]

    def result(self, result: Json) -> Json:
        return {"jsonrpc": "2.0", "id": self.call.get("id"), "result": result}

    def error(self, error: CallError) -> tuple[int, Json]:
        return error.status or 200, {
            "jsonrpc": "2.0",
            "id": self.call.get("id"),
            "error": error.for_json_rpc(),
        }

    def error_event(self, error: CallError) -> Json:
        return {"data": json.dumps(self.error(error)[1])}


@dataclass
class _HttpJson:
    method: str
    in_path: Json
    request: Request
    body: RequestBody

    def params(self) -> object:
        if self.request.method != "POST":
            return set_fields(dict(self.request.query_params), "The query") | self.in_path
        if not self.body.data:
            return self.in_path
        if not _is_json(self.request):
            raise CallError(_SEND_JSON, errors.WRONG_CONTENT_TYPE, 415)
        if self.body.fault:
            raise CallError(self.body.fault, errors.NOT_JSON)
        return set_fields(self.body.document, "The body") | self.in_path

    def result(self, result: Json) -> Json:
        return result

    def error(self, error: CallError) -> tuple[int, Json]:
        body = error.for_http_json()
        return body["error"]["code"], body

    def error_event(self, error: CallError) -> Json:
        return {"event": "error", "data": json.dumps(error.for_http_json())}


NewCall = _JsonRpc | _HttpJson
"""A call of 1.0, in either binding."""


class Translator:
    """It belongs behind auth and the limit of size, because it reads the body and needs the caller."""

    def __init__(self, app: AppWithBody, stored: StoredTasks) -> None:
        self._app = app
        self._stored = stored

    async def serve(self, binding: NewCall, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        inner = Inner(self._app, scope)
        async with aclosing(self._results(binding, request, inner)) as results:
            try:
                # The headers wait for the first event, so that an early error can have its HTTP status.
                first = await anext(results)
            except CallError as error:
                status, reply = binding.error(error)
                response: Response = JSONResponse(reply, status, inner.headers)
            else:
                if binding.method in STREAMING:
                    response = EventSourceResponse(_events(binding, first, results), headers=inner.headers)
                else:
                    response = JSONResponse(binding.result(first), headers=inner.headers)
            await response(scope, receive, send)

    async def _results(self, binding: NewCall, request: Request, inner: Inner) -> AsyncGenerator[Json]:
        if not _speaks_version_of(request):
            version = named_version(request)[:20]
            raise CallError(f"This agent speaks A2A 0.3 and 1.0, and not {version}.", errors.WRONG_VERSION)
        methods = Methods(inner, self._stored, request.user.display_name)
        has_result = False
        try:
            async with aclosing(methods.results(binding.method, binding.params())) as results:
                async for result in results:
                    has_result = True
                    yield result
        except Malformed as error:
            raise CallError(str(error), errors.INVALID_PARAMS) from None
        if not has_result:
            raise CallError("Internal error", errors.INTERNAL)


def call_in_1_0(request: Request, body: RequestBody) -> NewCall | None:
    """None if the request is no call of 1.0. A call of an unknown version counts, so that it is refused."""
    path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    if (request.method, path) != ("POST", "/"):
        return _http_json_call(request, path, body)
    if body.fault and named_version(request).startswith("1") and not _is_json(request):
        return _JsonRpc("", {})
    call = body.document
    match call:
        case {"jsonrpc": "2.0", "method": str(method)}:
            is_new = METHODS.get(method) == (method, "1.0") or not _speaks_version_of(request)
            has_valid_id = call.get("id") is None or type(call["id"]) in (str, int)
            if is_new and has_valid_id:
                return _JsonRpc(method, call)
    # What is no valid JSON-RPC is left to the app too, because its error is the same in both versions.
    return None


def _http_json_call(request: Request, path: str, body: RequestBody) -> _HttpJson | None:
    found = routes.match(request.method, path)
    if not found or found.base.count("/") > 1:  # Only a tenant may come before the route.
        return None
    # The app may have a `/tasks` of its own, and `/v1` of 0.3 looks like a tenant. So such paths count only
    # in a request that names its version.
    is_ambiguous = found.base or found.route.path in ("/tasks", "/tasks/{id}", "/v1/card")
    if is_ambiguous and not named_version(request):
        return None
    return _HttpJson(found.route.method, found.params, request, body)


def _is_json(request: Request) -> bool:
    return request.headers.get("content-type", "json").partition(";")[0].strip().lower().endswith("json")


async def _events(binding: NewCall, first: Json, rest: AsyncIterator[Json]) -> AsyncIterator[Json]:
    yield {"data": json.dumps(binding.result(first))}
    try:
        async for result in rest:
            yield {"data": json.dumps(binding.result(result))}
    except CallError as error:
        yield binding.error_event(error)
