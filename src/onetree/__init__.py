"""One short, true trace tree for agents that talk over A2A."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onetree.api import flush, instrument_app, setup, shutdown
    from onetree.tracing.other_processors import should_export_span
    from onetree.tracing.policy.default_rules import default_rules
    from onetree.tracing.policy.rules import Rules, drop, keep, rename
    from onetree.tracing.processor import FilteringSpanProcessor
    from onetree.tracing.sessions import session

__all__ = [
    "FilteringSpanProcessor",
    "Rules",
    "default_rules",
    "drop",
    "flush",
    "instrument_app",
    "keep",
    "rename",
    "session",
    "setup",
    "should_export_span",
    "shutdown",
]

# Each name is imported on first use, which keeps `onetree --help` quick.
_MODULES = {
    "FilteringSpanProcessor": "tracing.processor",
    "Rules": "tracing.policy.rules",
    "default_rules": "tracing.policy.default_rules",
    "drop": "tracing.policy.rules",
    "flush": "api",
    "instrument_app": "api",
    "keep": "tracing.policy.rules",
    "rename": "tracing.policy.rules",
    "session": "tracing.sessions",
    "setup": "api",
    "should_export_span": "tracing.other_processors",
    "shutdown": "api",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'onetree' has no attribute {name!r}")
        return getattr(import_module(f"onetree.{_MODULES[name]}"), name)
