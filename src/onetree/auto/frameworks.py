"""Switches on the tracing of each agent framework that the program turns out to use.

An instrumentor is started when its framework is first used, and not when it is imported. By then the
framework is loaded whole, and the program has had its say: if it brings an instrumentor, it is left alone.
"""

import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from typing import Any

from onetree.tracing.guard import suppress_errors
from onetree.tracing.host.patch import Patch

_OFFICIAL = "opentelemetry.instrumentation.genai."
_PACKAGES = {"crewai": "openinference-instrumentation-crewai"}
"""The package to recommend for an entry point, where OpenTelemetry has none of its own."""
_MODEL_CLIENTS = ("openai", "anthropic")
_WITHOUT_MODEL_CALLS = (_OFFICIAL, "openinference.instrumentation.crewai")
"""The instrumentors that leave a framework's model calls to the instrumentor of the model's client."""
_OPTIONS = {
    # The check asks for the package `langchain`, which LangGraph does not need.
    "langchain": {"skip_dep_check": True},
    # OpenInference's would otherwise take away the program's own trace processors.
    "openai_agents": {"exclusive_processor": False},
}
_TOLD = "_ONETREE_RUN_TOLD"
"""The advice that was given already. The program's subprocesses inherit it, and do not repeat it."""


@dataclass(frozen=True)
class _Framework:
    """A framework that needs an instrumentor, which any vendor may have registered under `entry_point`."""

    title: str
    entry_point: str
    first_uses: tuple[str, ...]
    """Functions that run before the framework's first span, each as "package module function"."""
    needs_model_client: bool = False
    """Its model calls may need an instrumentor of their own."""


_FRAMEWORKS = (
    _Framework(
        "LangChain or LangGraph",
        "langchain",
        (
            "langgraph langgraph.pregel Pregel.__init__",
            "langchain-core langchain_core.callbacks.manager CallbackManager.configure",
            "langchain-core langchain_core.callbacks.manager AsyncCallbackManager.configure",
        ),
    ),
    _Framework(
        "the OpenAI Agents SDK",
        "openai_agents",
        ("openai-agents agents.tracing.provider DefaultTraceProvider.create_trace",),
        needs_model_client=True,
    ),
    _Framework(
        "CrewAI",
        "crewai",
        ("crewai crewai Agent.__init__", "crewai crewai Flow.__init__"),
        needs_model_client=True,
    ),
    _Framework("Agno", "agno", ("agno agno.agent Agent.__init__",), needs_model_client=True),
)

_switched_on: set[_Framework] = set()
_lock = threading.RLock()


def switch_on_when_used() -> None:
    """Strands needs nothing here. Four frameworks trace themselves, and only have to be told to."""
    os.environ.setdefault("SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE", "true")
    Patch("the messages in Google ADK's spans", "google-adk", "google.adk").when_imported(_record_messages)
    Patch("tracing Pydantic AI", "pydantic-ai-slim", "pydantic_ai").when_imported(
        lambda module: module.Agent.instrument_all()
    )
    Patch(
        "the messages in Microsoft Agent Framework's spans",
        "agent-framework-core",
        "agent_framework.observability",
    ).when_imported(_record_agent_framework_messages)

    for framework in _FRAMEWORKS:
        for first_use in framework.first_uses:
            package, module, function = first_use.split()
            Patch(f"tracing {framework.title}", package, module).wrap(function, partial(_before, framework))


def _before(framework: _Framework, stock: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    with _lock:
        if framework not in _switched_on:
            _switched_on.add(framework)
            with suppress_errors(f"switch on the tracing of {framework.title}"):
                _switch_on(framework)
    return stock(*args, **kwargs)


def _switch_on(framework: _Framework) -> None:
    missing = []
    module = _instrument(framework.entry_point)
    if not module:
        missing.append(framework.entry_point)
    if framework.needs_model_client and (not module or module.startswith(_WITHOUT_MODEL_CALLS)):
        clients = [name for name in _MODEL_CLIENTS if name in sys.modules] or ["openai"]
        missing += [name for name in clients if not _instrument(name)]

    told = os.environ.get(_TOLD, "")
    if missing and framework.entry_point not in told.split():
        os.environ[_TOLD] = f"{told} {framework.entry_point}"
        packages = " ".join(map(_package_for, missing))
        print(f"To trace {framework.title}, onetree needs this: pip install {packages}", file=sys.stderr)


def _package_for(entry_point: str) -> str:
    official = f"opentelemetry-instrumentation-genai-{entry_point.replace('_', '-')}"
    return _PACKAGES.get(entry_point, official)


def _instrument(name: str) -> str | None:
    """Start an instrumentor of that name, unless the program has imported one, and return its module."""
    installed = [
        entry
        for entry in metadata.entry_points(group="opentelemetry_instrumentor")
        if entry.name.replace("-", "_") == name
    ]
    own = next((entry for entry in installed if entry.module in sys.modules), None)
    if own:
        return own.module
    if not installed:
        return None
    chosen = min(installed, key=lambda entry: (not entry.module.startswith(_OFFICIAL), entry.module))
    _record_messages()
    chosen.load()().instrument(**_OPTIONS.get(name, {}))
    return chosen.module


def _record_messages(_: object = None) -> None:
    """ONETREE_CAPTURE_CONTENT=false still takes them out before any export."""
    os.environ.setdefault("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")


def _record_agent_framework_messages(observability: Any) -> None:
    if not {"ENABLE_INSTRUMENTATION", "ENABLE_SENSITIVE_DATA"} & os.environ.keys():
        observability.enable_sensitive_telemetry()
