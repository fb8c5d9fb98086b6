"""The operations of HTTP+JSON. Each has the name of the 1.0 method that does the same over JSON-RPC."""

import re

ROUTES = (
    ("SendMessage", "POST", "/message:send"),
    ("SendStreamingMessage", "POST", "/message:stream"),
    ("CancelTask", "POST", "/tasks/{id}:cancel"),
    # The specification's text has POST for this one, and its protobuf has GET.
    ("SubscribeToTask", "POST", "/tasks/{id}:subscribe"),
    ("SubscribeToTask", "GET", "/tasks/{id}:subscribe"),
    ("CreateTaskPushNotificationConfig", "POST", "/tasks/{taskId}/pushNotificationConfigs"),
    ("ListTaskPushNotificationConfigs", "GET", "/tasks/{taskId}/pushNotificationConfigs"),
    ("GetTaskPushNotificationConfig", "GET", "/tasks/{taskId}/pushNotificationConfigs/{id}"),
    ("DeleteTaskPushNotificationConfig", "DELETE", "/tasks/{taskId}/pushNotificationConfigs/{id}"),
    ("GetExtendedAgentCard", "GET", "/extendedAgentCard"),
    ("GetTask", "GET", "/tasks/{id}"),
    ("ListTasks", "GET", "/tasks"),
)
_PATTERNS = [
    (method, verb, re.compile("(?P<tenant>/[^/]+)??" + re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path) + "/?"))
    for method, verb, path in ROUTES
]


def route_of(method: str) -> tuple[str, str]:
    """A method's HTTP verb, and its path with fields to fill in."""
    return next((verb, path) for name, verb, path in ROUTES if name == method)


def match(verb: str, path: str, names_version: bool) -> tuple[str, dict[str, str]] | None:
    """A request's method and the params in its path, or None if it is no A2A call.

    The app may have a `/tasks` of its own, and `/v1` of 0.3 looks like a tenant. So such paths count only
    in a request that names its version.
    """
    for method, wanted, pattern in _PATTERNS:
        if verb == wanted and (found := pattern.fullmatch(path)):
            params = found.groupdict()
            is_ambiguous = params.pop("tenant") or method in ("GetTask", "ListTasks")
            return (method, params) if names_version or not is_ambiguous else None
    return None
