"""Langfuse's SDK may have a provider of its own, as its FAQ advises beside Sentry or Datadog."""

from collections.abc import Callable
from typing import Any

from opentelemetry.sdk.trace import TracerProvider
from wrapt import wrap_function_wrapper

from onetree.tracing.host.patch import Patch

OWN_PROVIDERS = Patch(
    "masking the spans of a Langfuse client with its own provider",
    "langfuse",
    "langfuse._client.resource_manager",
    since=3,
)


def report_providers(to: Callable[[TracerProvider], None]) -> None:
    """Tell a function the provider of each Langfuse client, present and future. One may come twice."""

    def report(client: Any) -> None:
        provider = client.tracer_provider
        if isinstance(provider, TracerProvider):
            to(provider)

    def initialize(stock: Callable[..., Any], client: Any, args: Any, kwargs: Any) -> Any:
        result = stock(*args, **kwargs)
        with OWN_PROVIDERS:
            report(client)
        return result

    def apply(module: Any) -> None:
        clients = list(module.LangfuseResourceManager._instances.values())
        wrap_function_wrapper(module.LangfuseResourceManager, "_initialize_instance", initialize)
        for client in clients:
            report(client)

    OWN_PROVIDERS.when_imported(apply)
