"""Switches on the tracing of each agent framework that the program turns out to use.

An instrumentor is started when its framework is first used, and not when it is imported. By then the
framework is loaded whole, and the program has had its say: if it brings an instrumentor, it is left alone.
"""

import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

from onetree.tracing.guard import suppress_errors
from onetree.tracing.host.patch import Patch

_OFFICIAL = "opentelemetry.instrumentation.genai."
_OPTIONS = {
    # The check asks for the package `langchain`, which LangGraph does not need.
    "langchain": {"skip_dep_check": True},
    # OpenInference's would otherwise take away the program's own trace processors.
    "openai_agents": {"exclusive_processor": False},
}
_TOLD = "_ONETREE_RUN_TOLD"
"""The advice that was given already. The program's subprocesses inherit it, and do not repeat it."""


def switch_on_when_used() -> None:
    """Strands needs nothing here, and Google ADK only has to be told to record its messages."""
    Patch("the messages in Google ADK's spans", "google-adk", "google.adk").when_imported(_record_messages)
    Patch("tracing Pydantic AI", "pydantic-ai-slim", "pydantic_ai").when_imported(
        lambda module: module.Agent.instrument_all()
    )

    langchain = _Instrumented("LangChain or LangGraph", "langchain")
    Patch("tracing LangGraph", "langgraph", "langgraph.pregel").wrap("Pregel.__init__", langchain.before)
    callbacks = Patch("tracing LangChain", "langchain-core", "langchain_core.callbacks.manager")
    callbacks.wrap("CallbackManager.configure", langchain.before)
    callbacks.wrap("AsyncCallbackManager.configure", langchain.before)

    openai_agents = _Instrumented("the OpenAI Agents SDK", "openai_agents", model_client="openai")
    Patch("tracing the OpenAI Agents SDK", "openai-agents", "agents.tracing.provider").wrap(
        "DefaultTraceProvider.create_trace", openai_agents.before
    )


@dataclass
class _Instrumented:
    """A framework that needs an instrumentor, which any vendor may have registered under `entry_point`."""

    title: str
    entry_point: str
    model_client: str | None = None
    """OpenTelemetry's own instrumentor may leave the model calls to the instrumentor of this name."""
    _is_done: bool = False
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def before(self, stock: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        with self._lock:
            if not self._is_done:
                self._is_done = True
                with suppress_errors(f"switch on the tracing of {self.title}"):
                    self._switch_on()
        return stock(*args, **kwargs)

    def _switch_on(self) -> None:
        module = _instrument(self.entry_point)
        if module:
            missing = []
        else:
            missing = [self.entry_point]
        needs_client = module is None or module.startswith(_OFFICIAL)
        if self.model_client and needs_client and not _instrument(self.model_client):
            missing.append(self.model_client)
        if missing and self.entry_point not in os.environ.get(_TOLD, "").split():
            os.environ[_TOLD] = f"{os.environ.get(_TOLD, '')} {self.entry_point}"
            packages = (f"opentelemetry-instrumentation-genai-{name.replace('_', '-')}" for name in missing)
            advice = f"To trace {self.title}, onetree needs this: pip install {' '.join(packages)}"
            print(advice, file=sys.stderr)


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
