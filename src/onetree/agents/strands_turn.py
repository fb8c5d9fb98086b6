"""One turn of a stored conversation with a Strands agent, in the terminal or behind A2A."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from strands import Agent, Snapshot
from strands.agent import AgentResult
from strands.types.agent import AgentInput
from strands.types.interrupt import InterruptResponseContent
from strands.types.session import decode_bytes_values, encode_bytes_values

from onetree.agents.storage.conversations import Conflict, Conversation
from onetree.agents.surrogates import mended
from onetree.agents.turn import LISTENER, WAITING_CHILD, Listener, Progress, showing_waits
from onetree.errors import Problem
from onetree.tracing import keys


class TurnResult(NamedTuple):
    text: str
    """The answer, or the request for input."""
    interrupts: list[dict[str, Any]]
    """Not empty if the agent asked back."""


class WrongReply(Problem):
    """The reply names an interrupt that is not waiting. The conversation is as it was."""


async def take_turn(
    agent: Agent, conversation: Conversation, prompt: AgentInput, said: str, listener: Listener, task: str
) -> TurnResult:
    """Load the conversation into a new agent, run it, and store the result.

    If `task` is the one that asked back, `said`, the prompt as plain text, is the reply. Any other task
    leaves that question behind. A turn that fails or is cancelled is not remembered.
    """
    async with conversation.lock:
        stored = await conversation.load()
        waiting = stored.pop("waiting", {})
        resuming = waiting.get("task") == task
        if "strands" in stored:
            snapshot = Snapshot.from_dict(decode_bytes_values(stored["strands"]))
            if not resuming:
                snapshot.data.pop("interrupt_state", None)
            agent.load_snapshot(snapshot)
        answered = _answered(prompt)
        ids = waiting["ids"] if resuming else []
        if not answered <= set(ids):
            raise WrongReply(f"No such interrupt is waiting. Reply in text, or to one of {ids}.")
        if resuming and not answered:
            prompt = [
                InterruptResponseContent(interruptResponse={"interruptId": i, "response": said}) for i in ids
            ]
        try:
            with showing_waits(listener, agent.name):
                outcome = await _run(agent, prompt, said, listener)
        except BaseException:
            if resuming:
                with suppress(Conflict):
                    await conversation.save(stored)
            raise
        stored["strands"] = encode_bytes_values(agent.take_snapshot(preset="session").to_dict())
        if outcome.interrupts:
            stored["waiting"] = {"task": task, "ids": [each["interruptId"] for each in outcome.interrupts]}
        await conversation.save(stored)
        return outcome


async def waiting_in(conversation: Conversation) -> tuple[str, list[str]] | None:
    """The task that waits for a reply, if one does, and the children that asked through this agent."""
    stored = await conversation.load()
    if "waiting" not in stored:
        return None
    data = stored["strands"]["data"]
    interrupts = data["interrupt_state"]["interrupts"]
    questions = [interrupts[each]["reason"] for each in stored["waiting"]["ids"]]
    notes = [note for key, note in data["state"].items() if key.startswith(WAITING_CHILD)]
    children = [note["agent"] for note in notes if note["question"] in questions and "agent" in note]
    return stored["waiting"]["task"], children


def _answered(prompt: AgentInput) -> set[str]:
    blocks: Sequence[Any] = prompt if isinstance(prompt, list) else ()
    return {block["interruptResponse"]["interruptId"] for block in blocks if "interruptResponse" in block}


async def _run(agent: Agent, prompt: AgentInput, said: str, listener: Listener) -> TurnResult:
    outcome = TurnResult("", [])
    gap = ""
    async for event in agent.stream_async(prompt, invocation_state={LISTENER: listener}):
        if "data" in event:
            listener.text(gap + event["data"])
            gap = ""
        elif "message" in event:
            for block in event["message"]["content"]:
                if block.get("text"):
                    gap = "\n\n"
                use = block.get("toolUse")
                if use:
                    listener.progress(Progress(agent.name, "working", f"calling {use['name']}"))
        elif "init_event_loop" in event and agent.trace_span:
            agent.trace_span.set_attribute(keys.INPUT, said)  # Strands records no input on a resumed turn.
        elif "result" in event:
            outcome = _outcome(event["result"])
            if agent.trace_span:
                agent.trace_span.set_attribute(keys.OUTPUT, outcome.text)
    return outcome


def _outcome(result: AgentResult) -> TurnResult:
    asked = result.interrupts
    if asked:
        interrupts = [{"interruptId": each.id, "name": each.name, "reason": each.reason} for each in asked]
        question = "\n\n".join(str(each.reason or each.name) for each in asked)
        return TurnResult(mended(question), interrupts)
    return TurnResult(mended(str(result).strip()), [])
