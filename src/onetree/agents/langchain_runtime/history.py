"""LangChain's messages in the stored conversation.

Both runtimes keep one history, in the format of Strands' snapshot, so either can take the next turn.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from strands import Snapshot
from strands.types.content import ContentBlock, Messages
from strands.types.tools import ToolResult

from onetree.agents.storage.labels import is_question

ASK = "ask_user"
UNANSWERED = "There was no reply."
WINDOW = 40
"""Messages kept, as under Strands."""


class History:
    """Changes `stored`, a conversation's JSON object, in place."""

    def __init__(self, stored: dict[str, Any]) -> None:
        self._stored = stored
        # Under Strands, "waiting" also holds interrupts. It must not find a question of ours there.
        self._asking = {stored.pop("waiting", {}).get("task"), stored.pop("asking", None)}
        snapshot = stored.setdefault("strands", Snapshot("agent", "1.0", {}, {}).to_dict())
        self._messages: Messages = snapshot["data"].setdefault("messages", [])
        self._close_calls()

    def messages(self) -> list[BaseMessage]:
        return list(from_stored(self._messages))

    def take_reply(self, task: str, said: str) -> bool:
        """If the last thing that happened is that `task` asked back, make `said` the question's result."""
        if task not in self._asking or len(self._messages) < 2:
            return False
        calls, results = (message["content"] for message in self._messages[-2:])
        uses = [block["toolUse"] for block in calls if "toolUse" in block]
        asked = {use["toolUseId"] for use in uses if use["name"] == ASK}
        given = [block["toolResult"] for block in results if "toolResult" in block]
        replies = [result for result in given if result["toolUseId"] in asked]
        for reply in replies:
            reply["content"] = [{"text": said}]
            self._messages[-1].pop("metadata", None)  # It gets the labels of whoever has replied.
        return bool(replies)

    def add(self, turn: Iterable[BaseMessage], asking: str | None = None) -> None:
        """Remember a turn. `asking` is its task, if it ended with a request for input."""
        self._messages += to_stored(turn)
        self._close_calls()
        if asking:
            self._stored["asking"] = asking
        questions = [at for at, message in enumerate(self._messages) if is_question(message)]
        oldest = next(
            (at for at in questions if len(self._messages) - at <= WINDOW), max(questions, default=0)
        )
        del self._messages[:oldest]

    def _close_calls(self) -> None:
        """Providers refuse a history with a tool call that has no result, as after a request for input."""
        blocks = [block for message in self._messages[-2:] for block in message["content"]]
        answered = {block["toolResult"]["toolUseId"] for block in blocks if "toolResult" in block}
        for block in blocks:
            use = block.get("toolUse")
            if use and use["toolUseId"] not in answered:
                _add_result(self._messages, use["toolUseId"], UNANSWERED, "success")


def to_stored(messages: Iterable[BaseMessage]) -> Messages:
    """Text, tool calls and their results. Files and reasoning are not remembered."""
    stored: Messages = []
    for message in messages:
        text = _text(message)
        if isinstance(message, ToolMessage):
            _add_result(stored, message.tool_call_id, text, message.status)
        elif isinstance(message, HumanMessage):
            stored.append({"role": "user", "content": [{"text": text or "[a file]"}]})
        elif isinstance(message, AIMessage) and (text or message.tool_calls):
            if text:
                content = [ContentBlock(text=text)]
            else:
                content = []
            content += (
                {"toolUse": {"toolUseId": call["id"] or "", "name": call["name"], "input": call["args"]}}
                for call in message.tool_calls
            )
            stored.append({"role": "assistant", "content": content})
    return stored


def from_stored(messages: Messages) -> Iterator[BaseMessage]:
    for message in messages:
        content = message["content"]
        text = "\n".join(block["text"] for block in content if "text" in block)
        for result in (block["toolResult"] for block in content if "toolResult" in block):
            yield ToolMessage(_result_text(result), tool_call_id=result["toolUseId"], status=result["status"])
        uses = [block["toolUse"] for block in content if "toolUse" in block]
        if message["role"] == "assistant" and (text or uses):
            calls = [{"id": use["toolUseId"], "name": use["name"], "args": use["input"]} for use in uses]
            yield AIMessage(text, tool_calls=calls)
        elif message["role"] == "user" and (text or is_question(message)):
            yield HumanMessage(text or "[a file]")


def _text(message: BaseMessage) -> str:
    # The blocks of a model's message are pieces of one text.
    if isinstance(message, AIMessage):
        return message.text
    return "\n".join(block["text"] for block in message.content_blocks if block["type"] == "text")


def _result_text(result: ToolResult) -> str:
    texts = (json.dumps(part["json"]) if "json" in part else part.get("text") for part in result["content"])
    return "\n".join(filter(None, texts))


def _add_result(messages: Messages, call_id: str, text: str, status: Literal["success", "error"]) -> None:
    """The results of one message's calls share a message."""
    if not messages or messages[-1]["role"] == "assistant" or is_question(messages[-1]):
        messages.append({"role": "user", "content": []})
    result = ToolResult(toolUseId=call_id, status=status, content=[{"text": text}])
    messages[-1]["content"].append({"toolResult": result})
