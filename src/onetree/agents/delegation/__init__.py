"""Calls other agents: the parent's tools, and the A2A client under them."""

from onetree.agents.delegation.tools import ChildrenToolProvider

__all__ = ["ChildrenToolProvider"]
