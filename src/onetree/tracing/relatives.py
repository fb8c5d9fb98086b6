"""What a span learns from the spans around it, since a backend shows and filters each span on its own.

A root learns which agents failed below it. A model call learns from its agent which tools were on offer.
"""

from collections.abc import Mapping
from typing import Any

from onetree.tracing import keys
from onetree.tracing.rules import Facts

_STRANDS = "strands.telemetry.tracer"
_MAX_FAILURES = 10


class Relatives:
    __slots__ = ("_agent", "_facts", "_failures")

    def __init__(self, facts: Facts, above: "Relatives | None") -> None:
        self._facts = facts
        is_agent = facts.name.startswith("invoke_agent")
        self._agent: Mapping[str, Any] = facts.attributes if is_agent else above._agent if above else {}
        self._failures: dict[str, tuple[str, str]] = above._failures if above else {}
        """The name and the address of each failed call's agent. The spans of a tree share this."""

    def close(self, attributes: Mapping[str, Any]) -> None:
        """Take note if the ended span is a failed call to an agent."""
        if self._facts.kind != "client" or attributes.get(keys.METHOD, "CancelTask") == "CancelTask":
            return
        address = f"{attributes.get('server.address', 'an agent')}:{attributes.get('server.port', '')}"
        base, is_card, _ = str(attributes.get("url.full", address)).partition("/.well-known/")
        if keys.ERROR_TYPE in attributes or attributes.get(keys.STATE) == "TASK_STATE_FAILED":
            if len(self._failures) < _MAX_FAILURES:
                self._failures[base + is_card] = str(attributes.get(keys.AGENT, "")), address.rstrip(":")
        elif is_card:  # Clients look for a card at several paths, and one success is enough.
            self._failures.pop(base + is_card, None)

    def inform(self, attributes: dict[str, Any], service: str) -> None:
        if self._failures and self._facts.root:
            # Until an agent's card has been read, a call to it carries the caller's own name.
            failures = list(self._failures.values())
            named = (address if name in ("", service) else name for name, address in failures)
            attributes.setdefault(keys.FAILED_AGENTS, list(dict.fromkeys(named)))
        # Strands lists the tools on the agent's span only.
        is_strands_call = self._facts.scope == _STRANDS and attributes.get(keys.OPERATION) == "chat"
        if is_strands_call and (tools := self._agent.get(keys.TOOL_DEFINITIONS)):
            attributes.setdefault(keys.TOOL_DEFINITIONS, tools)
