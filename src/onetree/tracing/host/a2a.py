"""What a2a-sdk knows sooner than the wire does, and the spans that it would add to a hop."""

import inspect
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from wrapt import ObjectProxy, wrap_function_wrapper

from onetree.tracing.host.patch import Patch, first_argument

CONTEXT_IDS = Patch(
    "the contextId as the session of a caller who sends none", "a2a-sdk", "a2a.server.agent_execution.context"
)
ADDRESSES = Patch("hops for a task's calls before a message is sent", "a2a-sdk", "a2a.client.transports.rest")
PLUGIN = Patch(
    "one client span for a call with OpenTelemetryPlugin on", "a2a-sdk", "a2a.plugins.otel.plugin", since=1
)
WRAPPERS = Patch(
    "skipping the tracing wrappers of a2a-sdk, which saves CPU", "a2a-sdk", "a2a.utils.telemetry"
)

SCOPE = "a2a-python-sdk"
"""Of the spans that the SDK's wrappers make."""


def skip_wrappers(is_wanted: Callable[[], bool]) -> None:
    """The SDK wraps nearly all its methods, and several run for each chunk. Go round them unless `is_wanted`.

    Its own switch is read once, at import, and so would leave nothing for a raw question to show.
    """

    def apply(telemetry: ModuleType) -> None:
        def is_wrapper(value: object) -> bool:
            """The program may use the SDK's decorators too. Those wrappers are left alone."""
            is_from_decorator = type(value) is FunctionType and value.__globals__ is vars(telemetry)
            return is_from_decorator and hasattr(value, "__wrapped__") and value.__module__.startswith("a2a.")

        def switched(wrapper: Any) -> _Switch:
            bare = inspect.unwrap(wrapper, stop=lambda each: not is_wrapper(each))
            return _Switch(wrapper, bare, is_wanted)

        def trace_function(stock: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
            decorated = stock(*args, **kwargs)
            with WRAPPERS:
                if is_wrapper(decorated):
                    return switched(decorated)
            return decorated

        wrap_function_wrapper(telemetry, "trace_function", trace_function)
        for owner in _imported_modules_and_classes():
            for name, value in list(vars(owner).items()):
                if is_wrapper(value):
                    setattr(owner, name, switched(value))

    WRAPPERS.when_imported(apply)


def _imported_modules_and_classes() -> Iterator[object]:
    for name, module in list(sys.modules.items()):
        if name.startswith("a2a."):
            yield module
            for value in list(vars(module).values()):
                if isinstance(value, type) and value.__module__ == name:
                    yield value


class _Switch(ObjectProxy):  # type: ignore[type-arg]
    """Stands for a function or a method, and chooses between its wrapper and the bare one at each use."""

    def __init__(self, wrapper: Any, bare: Any, is_wanted: Callable[[], bool]) -> None:
        super().__init__(wrapper)
        self._self_bare = bare
        self._self_is_wanted = is_wanted

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._self_is_wanted():
            return self.__wrapped__(*args, **kwargs)
        return self._self_bare(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None or self._self_is_wanted():
            return self.__wrapped__.__get__(instance, owner)
        return self._self_bare.__get__(instance, owner)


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
