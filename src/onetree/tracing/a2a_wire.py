"""The released address of `text_of`. The code is in `hops/wire.py`."""

from onetree.tracing.hops.wire import text_of

__all__ = ["text_of"]
