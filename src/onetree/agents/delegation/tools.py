"""The parent's tools for talking to its children."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

from strands import ToolContext, tool
from strands.types.tools import AgentTool
from strands_tools.a2a_client import A2AClientToolProvider

from onetree.agents.delegation.cards import in_brief
from onetree.agents.delegation.remote import RemoteAgent, Unfinished
from onetree.agents.turn import WAITING_CHILD, Progress, report
from onetree.errors import Problem
from onetree.tracing.a2a_wire.reply import Reply
from onetree.tracing.a2a_wire.states import AUTH_REQUIRED, INPUT_REQUIRED, in_0_3
from onetree.urls import is_under

_MAX_NOTE = 500
"""Characters of a child's progress, or of its reason for failing, that the user is shown."""


class ChildrenToolProvider(A2AClientToolProvider):
    """The stock tools, with their names and arguments, and without their faults.

    The stock provider blocks, forgets the conversation, hands the model the whole task, calls a failed
    task a success, never looks again for a child that was down, and sends the token to any URL.
    """

    def __init__(self, urls: Sequence[str], *, timeout: float = 600, token: str | None = None) -> None:
        super().__init__(known_agent_urls=list(urls))
        self._children = [RemoteAgent(url, token=token, timeout=timeout) for url in urls]

    @property
    def tools(self) -> list[AgentTool]:
        """No `a2a_discover_agent`: there is nobody to discover but the configured children."""
        return [self.a2a_list_discovered_agents, self.a2a_send_message]

    @tool(context=True)
    async def a2a_list_discovered_agents(self, tool_context: ToolContext) -> dict[str, Any]:  # type: ignore[override]
        """List the expert agents that you can ask, each with its url and skills."""
        found = await asyncio.gather(*(_describe(child, tool_context) for child in self._children))
        listing: dict[str, Any] = {"agents": [card for card in found if isinstance(card, dict)]}
        unavailable = in_brief(found)
        if unavailable:
            listing["unavailable"] = unavailable
        if not listing["agents"]:
            return _failure(tool_context, "", unavailable)
        return _result(json.dumps(listing, ensure_ascii=False))

    @tool(context=True)
    async def a2a_send_message(  # type: ignore[override]
        self, message_text: str, target_agent_url: str, tool_context: ToolContext
    ) -> dict[str, Any]:
        """Ask an expert agent, and get its answer. It remembers what you asked it before.

        Args:
            message_text: The question.
            target_agent_url: The agent's url, from a2a_list_discovered_agents.
        """
        child = next((c for c in self._children if _is_same(target_agent_url, c.url)), None)
        if child is None:
            urls = ", ".join(c.url for c in self._children)
            return _failure(
                tool_context, "", f"{target_agent_url} is not a configured agent. Use one of: {urls}"
            )
        try:
            reply = await _converse(child, message_text, tool_context)
        except Unfinished as problem:
            return _failure(tool_context, child.name, str(problem), problem.partial)
        except Problem as problem:
            return _failure(tool_context, child.name, str(problem))
        if reply.state and not reply.answered:
            if reply.state == AUTH_REQUIRED:
                ended = "waits for a sign-in"
            else:
                ended = f"ended as {in_0_3(reply.state)}"
            reason = f"{child.name}'s task {ended}. {reply.note[:_MAX_NOTE]}"
            return _failure(tool_context, child.name, reason.strip(), reply.text)
        report(tool_context.invocation_state, Progress(child.name, "done"))
        return _result(reply.text.strip() or "The agent gave an empty answer.")


async def _converse(child: RemoteAgent, text: str, context: ToolContext) -> Reply:
    """Ask the child. If it asks back, interrupt the parent; Strands then runs the same tool call again."""
    state = context.agent.state
    call_id = context.tool_use["toolUseId"]
    waiting_key = WAITING_CHILD + call_id
    while True:
        waiting = state.get(waiting_key) or {}
        if waiting:
            text = str(context.interrupt(f"reply-{waiting['round']}", reason=waiting["question"]))
            state.delete(waiting_key)
        if child.card is None:
            await child.discover(_context_id(child, context))

        def on_status(note: str) -> None:
            report(context.invocation_state, Progress(child.name, "working", note[:_MAX_NOTE]))

        on_status("")
        reply = await child.ask(text, _context_id(child, context), waiting.get("task"), on_status)
        state.set(f"context {child.url}", reply.context_id)
        if reply.state != INPUT_REQUIRED:
            return reply
        report(context.invocation_state, Progress(child.name, "done"))
        asked = {
            "agent": child.name,
            "task": reply.task_id,
            "question": f"{child.name} asks: {reply.said}",
            "round": waiting.get("round", 0) + 1,
        }
        state.set(waiting_key, asked)


def _context_id(child: RemoteAgent, context: ToolContext) -> str | None:
    """The id of this conversation with the child, if it has one yet."""
    state = context.agent.state
    key = f"context {child.url}"
    context_id = state.get(key) or child.new_context()
    state.set(key, context_id)
    return context_id


async def _describe(child: RemoteAgent, context: ToolContext) -> dict[str, Any] | Problem:
    try:
        return (await child.discover(_context_id(child, context))).for_model()
    except Problem as problem:
        return problem


def _is_same(url: str, configured: str) -> bool:
    return is_under(url, configured) and is_under(configured, url)


def _result(text: str, status: str = "success") -> dict[str, Any]:
    return {"status": status, "content": [{"text": text}]}


def _failure(context: ToolContext, child: str, reason: str, partial: str = "") -> dict[str, Any]:
    report(context.invocation_state, Progress(child, "failed", reason))
    return _result(f"{reason}\n\nIts unfinished answer:\n{partial}" if partial else reason, "error")
