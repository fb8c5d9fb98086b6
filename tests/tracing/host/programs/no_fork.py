"""Traces as on Windows, which has no fork."""

import importlib
import os

# These look for `fork` when they are imported, but only on this platform.
for name in ("asyncio", "concurrent.futures.thread", "filelock", "platformdirs"):
    importlib.import_module(name)
del os.fork, os.register_at_fork

importlib.import_module("storing_app").note("work")
