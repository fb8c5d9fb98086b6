"""One short, true trace tree for agents that talk over A2A."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onetree.pipeline import flush, instrument_app, setup, shutdown
    from onetree.tracing.default_rules import default_rules
    from onetree.tracing.foreign import should_export_span
    from onetree.tracing.processor import FilteringSpanProcessor
    from onetree.tracing.rules import Rules, drop, keep, rename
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
    "Rules": "tracing.rules",
    "default_rules": "tracing.default_rules",
    "drop": "tracing.rules",
    "flush": "pipeline",
    "instrument_app": "pipeline",
    "keep": "tracing.rules",
    "rename": "tracing.rules",
    "session": "tracing.sessions",
    "setup": "pipeline",
    "should_export_span": "tracing.foreign",
    "shutdown": "pipeline",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'onetree' has no attribute {name!r}")
        return getattr(import_module(f"onetree.{_MODULES[name]}"), name)
