"""An HTTP client that takes calls in the JSON-RPC of 0.3, and makes them in any version and binding.

It translates above the place where hop spans are made, so those show the real wire.
"""

import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import httpx
from httpx_sse import EventSource

from onetree.agents.translation import errors, shapes
from onetree.agents.translation.interfaces import JSON_RPC, Interface
from onetree.agents.translation.routes import route_of
from onetree.agents.translation.shapes import Json
from onetree.tracing.hops.wire import METHODS

_SENDS = ("SendMessage", "SendStreamingMessage")
_OF_THE_BODY = ("content-length", "content-type", "content-encoding", "transfer-encoding")


def client_for(interface: Interface | None, **options: Any) -> httpx.AsyncClient:
    """An `httpx.AsyncClient(**options)` to which the agent at `interface` seems to speak 0.3 over JSON-RPC.

    It translates what a parent needs: to send a message, and to get, cancel or subscribe to a task.
    """
    if interface is None or interface.is_native:
        return httpx.AsyncClient(**options)
    return _Translating(interface, **options)


class _Translating(httpx.AsyncClient):
    def __init__(self, interface: Interface, **options: Any) -> None:
        super().__init__(**options)
        self._interface = interface

    async def send(self, request: httpx.Request, *, stream: bool = False, **options: Any) -> httpx.Response:
        if request.method != "POST":
            return await super().send(request, stream=stream, **options)
        call = _Call(self._interface, request)
        response = await call.translate(await super().send(call.on_the_wire(), stream=True, **options))
        if not stream:
            await response.aread()
        return response


class _Call:
    def __init__(self, interface: Interface, request: httpx.Request) -> None:
        self._interface, self._request = interface, request
        self._call = json.loads(request.content)
        self.method = METHODS[self._call["method"]][0]

    def on_the_wire(self) -> httpx.Request:
        interface, params = self._interface, self._params()
        verb, url, query, body = "POST", interface.url, None, None
        if interface.binding == JSON_RPC:
            params |= shapes.present(tenant=interface.tenant or None)
            body = self._call | {"method": self.method, "params": params}
        else:
            verb, path = route_of(self.method)
            prefix = "v1" if interface.version == "0.3" else quote(interface.tenant, safe="")
            path = path.format(id=quote(params.pop("id", ""), safe=""))
            url = f"{url.rstrip('/')}/{prefix}".rstrip("/") + path
            if (self.method, interface.version) == ("SubscribeToTask", "0.3"):
                verb = "GET"
            query, body = (params or None, None) if verb == "GET" else (None, params)
        headers = _other_headers(self._request.headers)
        headers["A2A-Version"] = interface.version
        return httpx.Request(
            verb, url, params=query, json=body, headers=headers, extensions=self._request.extensions
        )

    async def translate(self, response: httpx.Response) -> httpx.Response:
        """What is no A2A reply, such as a proxy's refusal, is returned as it came."""
        headers = _other_headers(response.headers)
        if response.is_success and "text/event-stream" in response.headers.get("content-type", ""):
            headers["content-type"] = "text/event-stream"
            return httpx.Response(200, headers=headers, stream=_Events(self, response), request=self._request)
        try:
            await response.aread()
        finally:
            await response.aclose()
        with suppress(json.JSONDecodeError, UnicodeDecodeError):
            if reply := self.reply(response.json(), response.status_code):
                return httpx.Response(200, headers=headers, json=reply, request=self._request)
        return response

    def reply(self, body: object, status: int = 200) -> Json | None:
        """A response or an event, as the JSON-RPC of 0.3 would have it."""
        envelope = {"jsonrpc": "2.0", "id": self._call["id"]}
        if status >= 300:
            error = None if self._interface.binding == JSON_RPC else errors.from_http(status, body)
            return error and envelope | {"error": error}
        if isinstance(body, dict) and (error := body.get("error")):
            if self._interface.binding != JSON_RPC:
                error = errors.from_http(500, body) or {"code": errors.INTERNAL, "message": str(error)}
            return envelope | {"error": error}
        result = shapes.fields(body, "A reply").get("result") if self._interface.binding == JSON_RPC else body
        old = (
            shapes.old_task(result) if self.method in ("GetTask", "CancelTask") else shapes.old_event(result)
        )
        if self._interface.version == "0.3":
            _lift_data(old)
        return envelope | {"result": old}

    def _params(self) -> Json:
        params: Json = dict(self._call["params"])
        if self.method not in _SENDS:
            return params
        message, options = shapes.new_message(params["message"]), dict(params.get("configuration") or {})
        blocking = options.pop("blocking", True)
        if self._interface.version == "0.3":
            message["content"] = message.pop("parts")
            options["blocking"] = blocking
        elif not blocking:
            options["returnImmediately"] = True
        return params | {"message": message, "configuration": options}


class _Events(httpx.AsyncByteStream):
    def __init__(self, call: _Call, response: httpx.Response) -> None:
        self._call, self._response = call, response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for event in EventSource(self._response).aiter_sse():
            if not event.data.strip():
                continue
            body = event.json()
            # The HTTP+JSON of 0.3 marks an error only by the name of its event.
            is_bare_error = event.event == "error" and isinstance(body, dict) and "error" not in body
            reply = self._call.reply({"error": body} if is_bare_error else body) or {}
            yield f"data: {json.dumps(reply)}\n\n".encode()
            # A subscription of 1.0 stays open while the task waits for input. One of 0.3 ends there.
            state = reply.get("result", {}).get("status", {}).get("state")
            if self._call.method == "SubscribeToTask" and state in shapes.WAITING:
                return

    async def aclose(self) -> None:
        await self._response.aclose()


def _lift_data(holder: object) -> None:
    """The HTTP+JSON of 0.3 has the data of a part under `data.data`."""
    match holder:
        case {"kind": "data", "data": {"data": dict(data), **others}} if not others:
            holder["data"] = data  # type: ignore[index]
        case dict():
            for key in ("status", "message", "history", "artifact", "artifacts", "parts"):
                _lift_data(holder.get(key))
        case list():
            for each in holder:
                _lift_data(each)


def _other_headers(headers: httpx.Headers) -> httpx.Headers:
    return httpx.Headers([pair for pair in headers.raw if pair[0].decode().lower() not in _OF_THE_BODY])
