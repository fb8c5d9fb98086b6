"""A fork shares its parent's file locks, and filelock cannot let go of one without unlocking it for both."""

import os
from typing import Any

from onetree.tracing.host.patch import Patch

FORKS = Patch("sending from a fork whose parent died in the middle of a request", "filelock", "filelock")


def disown(lock: Any) -> None:
    """Close this process's copy of the lock. The parent keeps its own."""
    with FORKS:
        descriptor = lock._context.lock_file_fd
        lock._context.lock_file_fd = None
        if descriptor is not None:
            os.close(descriptor)
