"""Serves A2A 1.0, over JSON-RPC and HTTP+JSON, in front of an app of 0.3. Other requests pass unchanged."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass

from pydantic_core import from_json
from sse_starlette.sse import EventSourceResponse
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from onetree.agents.translation import errors, routes
from onetree.agents.translation.errors import Failure
from onetree.agents.translation.inner import Inner
from onetree.agents.translation.methods import Methods
from onetree.agents.translation.shapes import Json, Malformed, fields
from onetree.agents.translation.stored import StoredTasks
from onetree.tracing.hops.wire import METHODS, STREAMING

_SEND_JSON = "Send the body as application/json."


def named_version(request: Request) -> str:
    """The version that the request names, without its patch number. Empty if it names none."""
    named = request.headers.get("a2a-version") or request.query_params.get("A2A-Version", "")
    return ".".join(named.strip().split(".")[:2])


@dataclass
class _JsonRpc:
    method: str
    call: Json
    """Empty if the body was of another type than JSON."""

    def params(self) -> object:
        if not self.call:
            raise Failure(errors.WRONG_CONTENT_TYPE, _SEND_JSON)
        return {} if self.call.get("params") is None else self.call["params"]

    def result(self, result: Json) -> Json:
        return {"jsonrpc": "2.0", "id": self.call.get("id"), "result": result}

    def error(self, failure: Failure) -> tuple[int, Json]:
        error = errors.for_json_rpc(failure)
        return failure.status or 200, {"jsonrpc": "2.0", "id": self.call.get("id"), "error": error}

    def error_event(self, failure: Failure) -> Json:
        return {"data": json.dumps(self.error(failure)[1])}


@dataclass
class _HttpJson:
    method: str
    in_path: Json
    request: Request
    body: bytes

    def params(self) -> object:
        if self.request.method != "POST":
            return fields(dict(self.request.query_params), "The query") | self.in_path
        if self.body and not _is_json(self.request):
            raise Failure(errors.WRONG_CONTENT_TYPE, _SEND_JSON, 415)
        try:
            body = from_json(self.body or b"{}", allow_inf_nan=False)
        except ValueError as error:
            raise Failure(errors.NOT_JSON, f"Invalid JSON: {error}") from None
        return fields(body, "The body") | self.in_path

    def result(self, result: Json) -> Json:
        return result

    def error(self, failure: Failure) -> tuple[int, Json]:
        body = errors.for_http(failure)
        return body["error"]["code"], body

    def error_event(self, failure: Failure) -> Json:
        return {"event": "error", "data": json.dumps(errors.for_http(failure))}


_Binding = _JsonRpc | _HttpJson


class Translator:
    """It belongs behind auth and the limit of size, because it reads the body and needs the caller."""

    def __init__(self, app: ASGIApp, stored: StoredTasks) -> None:
        self._app, self._stored = app, stored

    async def serve(self, body: bytes, scope: Scope, receive: Receive, send: Send) -> bool:
        """Answer the request if it is a call of 1.0, and say whether it was."""
        request = Request(scope)
        if not (binding := _binding_of(request, body)):
            return False
        inner = Inner(self._app, scope)
        async with aclosing(self._results(binding, request, inner)) as results:
            try:
                # The headers wait for the first event, so that an early error can have its HTTP status.
                first = await anext(results)
            except Failure as failure:
                status, reply = binding.error(failure)
                response: Response = JSONResponse(reply, status, inner.headers)
            else:
                if binding.method in STREAMING:
                    response = EventSourceResponse(_events(binding, first, results), headers=inner.headers)
                else:
                    response = JSONResponse(binding.result(first), headers=inner.headers)
            await response(scope, receive, send)
        return True

    async def _results(self, binding: _Binding, request: Request, inner: Inner) -> AsyncGenerator[Json]:
        # The names of the two versions never collide, so only a version that is neither is refused.
        if (version := named_version(request)) not in ("", "0.3", "1", "1.0"):
            raise Failure(errors.WRONG_VERSION, f"This agent speaks A2A 0.3 and 1.0, and not {version[:20]}.")
        methods, has_result = Methods(inner, self._stored, request.user.display_name), False
        try:
            async with aclosing(methods.results(binding.method, binding.params())) as results:
                async for result in results:
                    has_result = True
                    yield result
        except Malformed as error:
            raise Failure(errors.INVALID_PARAMS, str(error)) from None
        if not has_result:
            raise Failure(errors.INTERNAL, "Internal error")


def _binding_of(request: Request, body: bytes) -> _Binding | None:
    path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    if (request.method, path) != ("POST", "/"):
        found = routes.match(request.method, path, bool(named_version(request)))
        return found and _HttpJson(*found, request, body)
    try:
        call = from_json(body, allow_inf_nan=False)
    except ValueError:
        return _JsonRpc("", {}) if named_version(request).startswith("1") and not _is_json(request) else None
    match call:
        case {"jsonrpc": "2.0", "method": str(method)} if METHODS.get(method) == (method, "1.0"):
            if call.get("id") is None or type(call["id"]) in (str, int):
                return _JsonRpc(method, call)
    # What is no valid JSON-RPC is left to the app too, because its error is the same in both versions.
    return None


def _is_json(request: Request) -> bool:
    return request.headers.get("content-type", "json").partition(";")[0].strip().lower().endswith("json")


async def _events(binding: _Binding, first: Json, rest: AsyncIterator[Json]) -> AsyncIterator[Json]:
    yield {"data": json.dumps(binding.result(first))}
    try:
        async for result in rest:
            yield {"data": json.dumps(binding.result(result))}
    except Failure as failure:
        yield binding.error_event(failure)
