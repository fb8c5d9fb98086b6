"""The routes of HTTP+JSON, the binding in which the verb and the path name the method."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from onetree.tracing.a2a_wire.methods import HTTP_JSON, Call


class Route(NamedTuple):
    method: str
    verb: str
    path: str
    is_only_a2a: bool = True
    """False for a path such as `/tasks/7`, which other APIs have too."""


_WEBHOOKS = "/tasks/{taskId}/pushNotificationConfigs"
ROUTES = (
    Route("SendMessage", "POST", "/message:send"),
    Route("SendStreamingMessage", "POST", "/message:stream"),
    Route("CancelTask", "POST", "/tasks/{id}:cancel", is_only_a2a=False),
    # The specification's text has POST for this one, and its protobuf has GET.
    Route("SubscribeToTask", "POST", "/tasks/{id}:subscribe", is_only_a2a=False),
    Route("SubscribeToTask", "GET", "/tasks/{id}:subscribe", is_only_a2a=False),
    Route("CreateTaskPushNotificationConfig", "POST", _WEBHOOKS),
    Route("ListTaskPushNotificationConfigs", "GET", _WEBHOOKS),
    Route("GetTaskPushNotificationConfig", "GET", _WEBHOOKS + "/{id}"),
    Route("DeleteTaskPushNotificationConfig", "DELETE", _WEBHOOKS + "/{id}"),
    Route("GetExtendedAgentCard", "GET", "/extendedAgentCard"),
    Route("GetExtendedAgentCard", "GET", "/v1/card", is_only_a2a=False),
    Route("GetTask", "GET", "/tasks/{id}", is_only_a2a=False),
    Route("ListTasks", "GET", "/tasks", is_only_a2a=False),
)
# Any base path may come first, so a pattern matches only the end of a path.
_PATTERNS = {
    route: re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", route.path) + "/?$") for route in ROUTES
}


class RouteMatch(NamedTuple):
    route: Route
    base: str
    """What comes before the route's own part of the path."""
    params: dict[str, str]
    """The ids in the path."""

    def call(self, version_header: str | None) -> Call:
        """0.3 puts `/v1` before each route. A 1.0 agent may be there too, and its callers then say so."""
        is_under_v1 = self.base.endswith("/v1") or self.route.path.startswith("/v1/")
        says_1_0 = (version_header or "").strip().startswith("1")
        if is_under_v1 and not says_1_0:
            version = "0.3"
        else:
            version = "1.0"
        return Call(self.route.method, version, HTTP_JSON, self.params)


def match(verb: str, path: str) -> RouteMatch | None:
    for route, pattern in _PATTERNS.items():
        if verb != route.verb:
            continue
        found = pattern.search(path)
        if found:
            return RouteMatch(route, path[: found.start()], found.groupdict())
    return None


def certain_method(verb: str, path: str) -> str | None:
    """The method of a recorded request, if its path can only be A2A's."""
    found = match(verb, unquote(path))
    if found and found.route.is_only_a2a:
        return found.route.method
    return None


def route_of(method: str) -> Route:
    return next(route for route in ROUTES if route.method == method)


class KnownBases:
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
