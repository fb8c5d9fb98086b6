"""What a2a-sdk knows sooner than the wire does, and its own plugin's second span for a call."""

from collections.abc import Callable
from typing import Any

from onetree.tracing import sessions
from onetree.tracing.hops.client import ClientHops
from onetree.tracing.patches.guard import Patch

CONTEXT_IDS = Patch(
    "the contextId as the session of a caller who sends none", "a2a-sdk", "a2a.server.agent_execution.context"
)
ADDRESSES = Patch("hops for a task's calls before a message is sent", "a2a-sdk", "a2a.client.transports.rest")
PLUGIN = Patch(
    "one client span for a call with OpenTelemetryPlugin on", "a2a-sdk", "a2a.plugins.otel.plugin", since=1
)

_TRACED_BINDINGS = ("JSONRPC", "HTTP+JSON", "GRPC")


def learn_context_ids() -> None:
    """The SDK invents a `contextId` that reaches the wire only after the agent has started."""

    def adopt(init: Callable[..., None], request: Any, args: Any, kwargs: Any) -> None:
        init(*args, **kwargs)
        with CONTEXT_IDS.guard():
            sessions.adopt(request.context_id, sessions.fallback())

    CONTEXT_IDS.wrap("RequestContext.__init__", adopt)


def learn_addresses(hops: ClientHops) -> None:
    """Nothing on the wire tells the `GET /v1/tasks/ID` of a 0.3 client from that of any other API."""

    def expect(init: Callable[..., None], transport: Any, args: Any, kwargs: Any) -> None:
        init(*args, **kwargs)
        with ADDRESSES.guard():
            hops.expect_http_json(transport.url)

    ADDRESSES.wrap("RestTransport.__init__", expect)


def replace_plugin_client_spans() -> None:
    """Skip the hook that starts the plugin's client span, where the call gets a hop, which says more.

    A rule could not do this, as it would also drop the span of a custom binding, which has no hop. The
    plugin's server side needs nothing: it writes on the hop's span.
    """

    async def skip() -> None:
        pass

    def before_request(stock: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        with PLUGIN.guard():
            interface = (args[0] if args else kwargs["request"]).interface
            if interface and interface.protocol_binding in _TRACED_BINDINGS and not sessions.is_raw():
                return skip()
        return stock(*args, **kwargs)

    PLUGIN.wrap("OpenTelemetryPlugin.before_client_request", before_request)
