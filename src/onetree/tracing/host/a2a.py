"""What a2a-sdk knows sooner than the wire does, and its own plugin's second span for a call."""

from collections.abc import Callable
from typing import Any

from onetree.tracing.host.patch import Patch, first_argument

CONTEXT_IDS = Patch(
    "the contextId as the session of a caller who sends none", "a2a-sdk", "a2a.server.agent_execution.context"
)
ADDRESSES = Patch("hops for a task's calls before a message is sent", "a2a-sdk", "a2a.client.transports.rest")
PLUGIN = Patch(
    "one client span for a call with OpenTelemetryPlugin on", "a2a-sdk", "a2a.plugins.otel.plugin", since=1
)


def report_context_ids(to: Callable[[object], None]) -> None:
    """The SDK invents a `contextId` that reaches the wire only after the agent has started."""

    def init(stock: Callable[..., None], request: Any, args: Any, kwargs: Any) -> None:
        stock(*args, **kwargs)
        with CONTEXT_IDS:
            to(request.context_id)

    CONTEXT_IDS.wrap("RequestContext.__init__", init)


def report_http_json_addresses(to: Callable[[str], None]) -> None:
    """Nothing on the wire tells the `GET /v1/tasks/ID` of a 0.3 client from that of any other API."""

    def init(stock: Callable[..., None], transport: Any, args: Any, kwargs: Any) -> None:
        stock(*args, **kwargs)
        with ADDRESSES:
            to(transport.url)

    ADDRESSES.wrap("RestTransport.__init__", init)


def skip_plugin_client_spans(gets_hop: Callable[[str], bool]) -> None:
    """Skip the hook that starts the plugin's client span, if a call on that binding gets a hop instead.

    A rule could not do this, as it would also drop the span of a custom binding, which has no hop. The
    plugin's server side needs nothing: it writes on the hop's span.
    """

    async def skip() -> None:
        pass

    def before_request(stock: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        with PLUGIN:
            interface = first_argument(args, kwargs, "request").interface
            if interface and gets_hop(interface.protocol_binding):
                return skip()
        return stock(*args, **kwargs)

    PLUGIN.wrap("OpenTelemetryPlugin.before_client_request", before_request)
