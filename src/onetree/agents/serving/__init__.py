"""Serves an agent of any framework over A2A: durable tasks, auth, webhooks, and a clean exit."""

from onetree.agents.serving.address import Address
from onetree.agents.serving.service import Service
from onetree.agents.serving.strands_service import StrandsService

__all__ = ["Address", "Service", "StrandsService"]
