"""gRPC takes interceptors only when a channel or a server is made, and neither A2A SDK makes them.

The classes are wrapped, since a program may have imported `insecure_channel` or `server` by name already.
"""

from collections.abc import Callable
from inspect import signature
from typing import Any

from onetree.tracing.host.patch import Patch, first_argument

CLIENTS = Patch("hop spans for calls through gRPC", "grpcio", "grpc.aio._channel")
SERVERS = Patch("hop spans for calls served through gRPC", "grpcio", "grpc.aio._server")

_TARGET = "_onetree_target"


def wrap_methods(wrap: Callable[[Any, str, str], Any]) -> None:
    """Pass each method of a stub to `wrap`, with its path and its channel's target, and use the result."""

    def remember_target(init: Callable[..., None], channel: Any, args: Any, kwargs: Any) -> None:
        init(*args, **kwargs)
        with CLIENTS:
            vars(channel)[_TARGET] = str(first_argument(args, kwargs, "target"))

    def make_method(make: Callable[..., Any], channel: Any, args: Any, kwargs: Any) -> Any:
        method = make(*args, **kwargs)
        with CLIENTS:
            path = str(first_argument(args, kwargs, "method"))
            return wrap(method, path, vars(channel).get(_TARGET, ""))
        return method

    CLIENTS.wrap("Channel.__init__", remember_target)
    CLIENTS.wrap("Channel.unary_unary", make_method)
    CLIENTS.wrap("Channel.unary_stream", make_method)


def intercept_servers(new_interceptor: Callable[[], object]) -> None:
    """Give each server one more interceptor, outside its own."""

    def add_interceptor(init: Callable[..., None], _: object, args: Any, kwargs: Any) -> None:
        with SERVERS:
            given = signature(init).bind(*args, **kwargs)
            theirs = given.arguments["interceptors"] or ()
            given.arguments["interceptors"] = (new_interceptor(), *theirs)
            args = given.args
            kwargs = given.kwargs
        init(*args, **kwargs)

    SERVERS.wrap("Server.__init__", add_interceptor)
