"""A2A's methods, and how JSON-RPC and gRPC spell them. onetree calls each by its name in 1.0."""

from typing import Any, NamedTuple

JSON_RPC = "JSONRPC"
HTTP_JSON = "HTTP+JSON"
GRPC = "GRPC"

VERSION_HEADER = "a2a-version"

_NAMES_IN_0_3 = {
    "message/send": "SendMessage",
    "message/stream": "SendStreamingMessage",
    "tasks/get": "GetTask",
    "tasks/cancel": "CancelTask",
    "tasks/resubscribe": "SubscribeToTask",
    "tasks/pushNotificationConfig/set": "CreateTaskPushNotificationConfig",
    "tasks/pushNotificationConfig/get": "GetTaskPushNotificationConfig",
    "tasks/pushNotificationConfig/list": "ListTaskPushNotificationConfigs",
    "tasks/pushNotificationConfig/delete": "DeleteTaskPushNotificationConfig",
    "agent/getAuthenticatedExtendedCard": "GetExtendedAgentCard",
}
METHODS = {
    **{old_name: (name, "0.3") for old_name, name in _NAMES_IN_0_3.items()},
    **{name: (name, "1.0") for name in (*_NAMES_IN_0_3.values(), "ListTasks")},
}
"""For each method of JSON-RPC, its name in 1.0 and the version that spells it so."""

SENDING = ("SendMessage", "SendStreamingMessage")
STREAMING = ("SendStreamingMessage", "SubscribeToTask")
POLL = "GetTask"
WITH_REPLY = (*SENDING, "SubscribeToTask", POLL, "CancelTask")
"""The methods whose results are tasks, messages or updates."""

_GRPC_VERSIONS = {"lf.a2a.v1.A2AService": "1.0", "a2a.v1.A2AService": "0.3"}
_GRPC_NAMES_IN_0_3 = {
    "TaskSubscription": "SubscribeToTask",
    "ListTaskPushNotificationConfig": "ListTaskPushNotificationConfigs",
    "GetAgentCard": "GetExtendedAgentCard",
}


class Call(NamedTuple):
    """One request to an agent."""

    method: str
    """As A2A 1.0 spells it."""
    version: str
    binding: str
    params: Any = None

    @property
    def is_protobuf_0_3(self) -> bool:
        """On HTTP+JSON and gRPC, version 0.3 has shapes of its own."""
        return self.version == "0.3" and self.binding != JSON_RPC


def json_rpc_call(request: dict[str, Any]) -> Call | None:
    """The A2A call that the body of a request is, if any."""
    name = request.get("method")
    if "jsonrpc" not in request or not isinstance(name, str) or name not in METHODS:
        return None
    params = request.get("params")
    # MCP has `tasks/get` and `tasks/cancel` too, but calls their argument `taskId`.
    if name in ("tasks/get", "tasks/cancel") and isinstance(params, dict) and "taskId" in params:
        return None
    method, version = METHODS[name]
    return Call(method, version, JSON_RPC, params)


def grpc_call(path: str) -> Call | None:
    """The A2A call that a gRPC path such as `/lf.a2a.v1.A2AService/GetTask` names, if any."""
    service, _, name = path.lstrip("/").partition("/")
    method = _GRPC_NAMES_IN_0_3.get(name, name)
    if service not in _GRPC_VERSIONS or method not in METHODS:
        return None
    return Call(method, _GRPC_VERSIONS[service], GRPC)
