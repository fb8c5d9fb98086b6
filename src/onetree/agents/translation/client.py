"""Makes a call that is worded in the JSON-RPC of 0.3 in any version and binding, and reads its reply.

It covers what a parent needs: to send a message, and to get, cancel or subscribe to a task.
"""

import uuid
from urllib.parse import quote

import httpx

from onetree.agents.translation import errors, shapes
from onetree.agents.translation.interfaces import JSON_RPC, Interface
from onetree.agents.translation.routes import route_of
from onetree.agents.translation.shapes import Json
from onetree.tracing.hops import protobuf_0_3, wire


def request_for(interface: Interface, method: str, params: Json) -> Json:
    """The request, as arguments for httpx."""
    name = wire.METHODS[method][0]
    headers = {"Accept": "text/event-stream" if name in wire.STREAMING else "application/json"}
    if not interface.is_native:
        headers["A2A-Version"] = interface.version
        method, params = name, _send(interface, params) if "message" in params else dict(params)
    if interface.binding == JSON_RPC:
        params = params | shapes.present(tenant=interface.tenant or None)
        call = {"jsonrpc": "2.0", "id": uuid.uuid4().hex, "method": method, "params": params}
        return {"method": "POST", "url": interface.url, "headers": headers, "json": call}
    verb, path = route_of(name)
    if (name, interface.version) == ("SubscribeToTask", "0.3"):
        verb = "GET"
    prefix = "v1" if interface.version == "0.3" else quote(interface.tenant, safe="")
    address, mark, query = interface.url.partition("?")
    base = f"{address.rstrip('/')}/{prefix}".rstrip("/")
    url = base + path.format(id=quote(params.pop("id", ""), safe="")) + mark + query
    if verb == "GET":
        return {"method": verb, "url": str(httpx.URL(url).copy_merge_params(params)), "headers": headers}
    return {"method": verb, "url": url, "headers": headers, "json": params}


def reply_in(interface: Interface, body: object) -> object:
    """A response or an event as a reply of JSON-RPC. Its result keeps the spellings of its version."""
    match body:
        case {"result": dict(result)} if interface.binding == JSON_RPC:
            return {"result": _unwrapped(interface, result)}
        case _ if interface.binding == JSON_RPC or not isinstance(body, dict):
            return body
        case {"error": _} | {"message": str()}:
            return errors.from_http(500, body) or body
    return {"result": _unwrapped(interface, body)}


def _unwrapped(interface: Interface, result: Json) -> Json:
    try:
        # Some servers of 0.3 send their JSON-RPC shapes, which have a `kind`, over HTTP+JSON as well.
        is_protobuf_0_3 = interface.version == "0.3" and not interface.is_native and "kind" not in result
        return protobuf_0_3.result(result) if is_protobuf_0_3 else wire.unwrap(result)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError("It is not a task, a message or an update.") from error


def _send(interface: Interface, params: Json) -> Json:
    message, options = shapes.new_message(params["message"]), dict(params.get("configuration", {}))
    if interface.version == "0.3":
        message["content"] = message.pop("parts")
    elif not options.pop("blocking", True):
        options["returnImmediately"] = True
    return params | {"message": message, "configuration": options}
