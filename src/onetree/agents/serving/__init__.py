"""Serves an agent of any framework over A2A: durable tasks, auth, webhooks, and a clean exit."""

from importlib import import_module
from typing import TYPE_CHECKING

from onetree.agents.serving.address import Address
from onetree.agents.serving.service import Service

__all__ = ["Address", "Service", "StrandsService"]

if TYPE_CHECKING:
    from onetree.agents.strands_runtime.service import StrandsService
else:

    def __getattr__(name: str) -> object:
        """Strands is imported only for a program that asks for `StrandsService`."""
        if name != "StrandsService":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module("onetree.agents.strands_runtime.service").StrandsService
