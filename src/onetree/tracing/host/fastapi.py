"""A mounted FastAPI app reads `traceparent` again, and would hang its work beside the hop span."""

from collections.abc import MutableMapping
from typing import Any


def stop_tracing(scope: MutableMapping[str, Any]) -> None:
    """FastAPI leaves a request alone if this key says that an outer app traces it.

    It needs no guard, because a FastAPI that has changed merely ignores the key.
    """
    scope.setdefault("fastapi.telemetry", None)
