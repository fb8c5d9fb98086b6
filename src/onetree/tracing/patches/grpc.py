"""gRPC takes interceptors only when a channel or a server is made, and neither A2A SDK makes them.

The classes are wrapped, since a program may have imported `insecure_channel` or `server` by name already.
"""

from collections.abc import Callable
from inspect import signature
from typing import Any

from opentelemetry.trace import Tracer

from onetree.tracing.hops.bindings import grpc_call
from onetree.tracing.hops.client import ClientHops
from onetree.tracing.patches.guard import Patch

CLIENTS = Patch("hop spans for calls through gRPC", "grpcio", "grpc.aio._channel")
SERVERS = Patch("hop spans for calls served through gRPC", "grpcio", "grpc.aio._server")

_TARGET = "_onetree_target"


def wrap_channels(hops: ClientHops) -> None:
    def remember_target(init: Callable[..., None], channel: Any, args: Any, kwargs: Any) -> None:
        init(*args, **kwargs)
        with CLIENTS.guard():
            vars(channel)[_TARGET] = str(args[0] if args else kwargs["target"])

    def make_method(make: Callable[..., Any], channel: Any, args: Any, kwargs: Any) -> Any:
        method = make(*args, **kwargs)
        with CLIENTS.guard():
            if call := grpc_call(path := str(args[0] if args else kwargs["method"])):
                from grpc.aio import EOF

                from onetree.tracing.hops.grpc_client import GrpcMethod

                return GrpcMethod(method, hops, call, path, vars(channel).get(_TARGET, ""), EOF)
        return method

    CLIENTS.wrap("Channel.__init__", remember_target)
    CLIENTS.wrap("Channel.unary_unary", make_method)
    CLIENTS.wrap("Channel.unary_stream", make_method)


def wrap_servers(tracer: Tracer) -> None:
    def add_interceptor(init: Callable[..., None], _: object, args: Any, kwargs: Any) -> None:
        with SERVERS.guard():
            from onetree.tracing.hops.grpc_server import HopInterceptor

            given = signature(init).bind(*args, **kwargs)
            given.arguments["interceptors"] = HopInterceptor(tracer), *(given.arguments["interceptors"] or ())
            args, kwargs = given.args, given.kwargs
        init(*args, **kwargs)

    SERVERS.wrap("Server.__init__", add_interceptor)
