"""Recognises an A2A call on JSON-RPC, HTTP+JSON or gRPC, in versions 0.3 and 1.0."""

import re
from typing import Any, Literal, NamedTuple

from pydantic_core import from_json

from onetree.tracing.hops import wire

MAX_BODY = 32 << 20
"""A larger body or event passes through unread."""

VERSION_HEADER = "a2a-version"

# Any base path may come first, so only the end of a path is matched.
_PATH = re.compile(
    r"/(?:(?P<whole>message:send|message:stream|extendedAgentCard|card|tasks)"
    r"|tasks/(?P<task>[^/]+?)(?P<action>:cancel|:subscribe|/pushNotificationConfigs)?"
    r"|tasks/(?P<owner>[^/]+)/pushNotificationConfigs/[^/]+)$"
)
_ROUTES = {
    ("POST", "message:send"): "SendMessage",
    ("POST", "message:stream"): "SendStreamingMessage",
    ("GET", "extendedAgentCard"): "GetExtendedAgentCard",
    ("GET", "card"): "GetExtendedAgentCard",
    ("GET", "tasks"): "ListTasks",
    ("GET", "task"): "GetTask",
    ("POST", ":cancel"): "CancelTask",
    ("GET", ":subscribe"): "SubscribeToTask",
    ("POST", ":subscribe"): "SubscribeToTask",
    ("POST", "/pushNotificationConfigs"): "CreateTaskPushNotificationConfig",
    ("GET", "/pushNotificationConfigs"): "ListTaskPushNotificationConfigs",
    ("GET", "config"): "GetTaskPushNotificationConfig",
    ("DELETE", "config"): "DeleteTaskPushNotificationConfig",
}
_COMMON_ELSEWHERE = frozenset({"card", "tasks", "task", ":cancel", ":subscribe"})

_GRPC_VERSIONS = {"lf.a2a.v1.A2AService": "1.0", "a2a.v1.A2AService": "0.3"}
_GRPC_NAMES_0_3 = {
    "TaskSubscription": "SubscribeToTask",
    "ListTaskPushNotificationConfig": "ListTaskPushNotificationConfigs",
    "GetAgentCard": "GetExtendedAgentCard",
}


class Call(NamedTuple):
    method: str
    """As A2A 1.0 spells it."""
    version: str
    binding: Literal["JSONRPC", "HTTP+JSON", "GRPC"]
    params: Any = None
    task_id: str | None = None
    """The task that the path names."""
    base: str = ""
    """What comes before the method's own part of the path."""
    is_certain: bool = True
    """False for a path such as `/tasks/7`, which other APIs have too."""


class Bases:
    """Where HTTP+JSON agents are known to be. There, a path that other APIs have too is A2A."""

    _MAX = 1024

    def __init__(self) -> None:
        self._known: set[str] = set()

    def add(self, base: str) -> None:
        if len(self._known) >= self._MAX:
            self._known.clear()
        self._known.add(base.rstrip("/"))

    def __contains__(self, base: str) -> bool:
        return base in self._known or base.removesuffix("/v1") in self._known


def json_object(body: bytes | bytearray) -> dict[str, Any]:
    """The object in `body`, or an empty one."""
    try:
        found = from_json(body) if len(body) <= MAX_BODY else None
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def json_rpc_request(body: bytes | bytearray) -> dict[str, Any] | None:
    request = json_object(body) if b'"jsonrpc"' in body else {}
    return request if isinstance(request.get("method"), str) else None


def json_rpc_call(request: dict[str, Any] | None) -> Call | None:
    """MCP has `tasks/get` and `tasks/cancel` too, but calls their argument `taskId`."""
    if not request or request["method"] not in wire.METHODS:
        return None
    params = request.get("params")
    is_mcp = request["method"].count("/") == 1 and isinstance(params, dict) and "taskId" in params
    method, version = wire.METHODS[request["method"]]
    return None if is_mcp else Call(method, version, "JSONRPC", params)


def http_json_call(verb: str, path: str) -> Call | None:
    """The call that a request would be, by its path alone. 0.3 puts `/v1` before each method."""
    if not (found := _PATH.search(path)):
        return None
    route = found["whole"] or found["action"] or ("task" if found["task"] else "config")
    if not (method := _ROUTES.get((verb, route))):
        return None
    base = path[: found.start()]
    version = "0.3" if base.endswith("/v1") else "1.0"
    if route == "card" and version != "0.3":
        return None
    task_id = found["task"] or found["owner"]
    return Call(method, version, "HTTP+JSON", None, task_id, base, route not in _COMMON_ELSEWHERE)


def with_version(call: Call, header: str | None) -> Call:
    """A 1.0 agent may be served under `/v1` too. Its callers say so in the version header."""
    return call._replace(version="1.0") if header and header.strip().startswith("1") else call


def grpc_call(path: str) -> Call | None:
    service, _, name = path.lstrip("/").partition("/")
    method = _GRPC_NAMES_0_3.get(name, name)
    version = _GRPC_VERSIONS.get(service)
    return Call(method, version, "GRPC") if version and method in wire.METHODS else None
