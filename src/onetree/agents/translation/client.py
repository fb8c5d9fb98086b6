"""Makes a call that is worded in the JSON-RPC of 0.3 in any version and binding.

It covers what a parent needs: to send a message, and to get, cancel or subscribe to a task.
"""

import uuid
from urllib.parse import quote

import httpx

from onetree.tracing.a2a_wire.cards import Interface
from onetree.tracing.a2a_wire.methods import JSON_RPC, METHODS, STREAMING
from onetree.tracing.a2a_wire.routes import route_of
from onetree.tracing.a2a_wire.shapes import Json, read_object


def request_for(interface: Interface, method: str, params: Json) -> Json:
    """The request, as arguments for httpx."""
    name, _ = METHODS[method]
    headers = {"Accept": "text/event-stream" if name in STREAMING else "application/json"}
    params = dict(params)
    if not interface.is_json_rpc_0_3:
        headers["A2A-Version"] = interface.version
        method = name
        if "message" in params:
            params = _send_params(interface, params)

    if interface.binding == JSON_RPC:
        if interface.tenant:
            params["tenant"] = interface.tenant
        call = {"jsonrpc": "2.0", "id": uuid.uuid4().hex, "method": method, "params": params}
        return {"method": "POST", "url": interface.url, "headers": headers, "json": call}

    route = route_of(name)
    if (name, interface.version) == ("SubscribeToTask", "0.3"):
        verb = "GET"
    else:
        verb = route.verb
    if interface.version == "0.3":
        prefix = "v1"
    else:
        prefix = quote(interface.tenant, safe="")
    address, question_mark, query = interface.url.partition("?")
    base = f"{address.rstrip('/')}/{prefix}".rstrip("/")
    path = route.path.format(id=quote(params.pop("id", ""), safe=""))
    url = base + path + question_mark + query
    if verb == "GET":
        return {"method": verb, "url": str(httpx.URL(url).copy_merge_params(params)), "headers": headers}
    return {"method": verb, "url": url, "headers": headers, "json": params}


def _send_params(interface: Interface, params: Json) -> Json:
    message = read_object(params["message"])
    options = dict(params.get("configuration", {}))
    if interface.version == "0.3":
        message["content"] = message.pop("parts")
    elif not options.pop("blocking", True):
        options["returnImmediately"] = True
    return params | {"message": message, "configuration": options}
