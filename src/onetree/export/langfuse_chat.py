"""Writes a model call in OpenAI's chat shape, the only one that Langfuse shows whole for every library."""

import json
from typing import Any

from onetree.tracing.policy.message_parts import Message, Tool
from onetree.tracing.policy.messages import LANGFUSE_INPUT, LANGFUSE_OUTPUT, Chat


def chat_attributes(chat: Chat) -> dict[str, str]:
    """The input and the output as JSON. A call that failed has no output."""
    halves: dict[str, Any] = {}
    if chat.input or chat.tools:
        halves[LANGFUSE_INPUT] = {"messages": [_message(each) for each in chat.input]}
    if chat.tools:
        halves[LANGFUSE_INPUT]["tools"] = [_tool(tool) for tool in chat.tools]
    answers = [_message(each) for each in chat.output]
    if len(answers) == 1:
        halves[LANGFUSE_OUTPUT] = answers[0]
    elif answers:
        halves[LANGFUSE_OUTPUT] = answers
    return {key: json.dumps(half, ensure_ascii=False, default=str) for key, half in halves.items()}


def _message(message: Message) -> dict[str, Any]:
    written: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.call_id:
        written["tool_call_id"] = message.call_id
    if message.tool_calls:
        written["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ]
    return written


def _tool(tool: Tool) -> dict[str, Any]:
    return {"type": "function", "function": {key: value for key, value in tool._asdict().items() if value}}
