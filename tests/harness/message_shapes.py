"""One exchange with a model, written in each convention."""

import json

from onetree.tracing.policy.message_parts import Message, Tool, ToolCall

SCHEMA = {"type": "object"}
ARGUMENTS = '{"city": "東京"}'
ASKED = [
    Message("system", "Be brief."),
    Message("user", "Weather?"),
    Message("assistant", "", (ToolCall("c1", "weather", ARGUMENTS),)),
    Message("tool", "Sunny", call_id="c1"),
]
ANSWERED = [Message("assistant", "It is sunny.")]
TOOLS = [Tool("weather", "Looks it up.", SCHEMA)]
FUNCTION = {"name": "weather", "description": "Looks it up.", "parameters": SCHEMA}


def text(content):
    return {"type": "text", "content": content}


def as_json(attributes):
    return {key: json.dumps(value, ensure_ascii=False) for key, value in attributes.items()}


def genai(result_role, result, tool):
    call = {"type": "tool_call", "id": "c1", "name": "weather", "arguments": {"city": "東京"}}
    response = {"type": "tool_call_response", "id": "c1", "response": result}
    return as_json(
        {
            "gen_ai.system_instructions": [text("Be brief.")],
            "gen_ai.input.messages": [
                {"role": "user", "parts": [text("Weather?")]},
                {"role": "assistant", "parts": [call]},
                {"role": result_role, "parts": [response]},
            ],
            "gen_ai.output.messages": [{"role": "assistant", "parts": [text("It is sunny.")]}],
            "gen_ai.tool.definitions": [tool],
        }
    )


STRANDS_TOOL = {"name": "weather", "description": "Looks it up.", "inputSchema": {"json": SCHEMA}}
OPENAI_CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
OPENAI_REQUEST = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Weather?"}]},
        {"role": "assistant", "content": None, "tool_calls": [OPENAI_CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "Sunny"},
    ],
    "tools": [{"type": "function", "function": FUNCTION}],
}
OPENAI_ANSWER = {"role": "assistant", "content": "It is sunny."}
ADK_CONTENTS = [
    {"role": "user", "parts": [{"text": "Weather?"}]},
    {
        "role": "model",
        "parts": [{"function_call": {"id": "c1", "name": "weather", "args": {"city": "東京"}}}],
    },
    {"role": "user", "parts": [{"function_response": {"id": "c1", "name": "weather", "response": "Sunny"}}]},
]
SHAPES = {
    "ADK": as_json(
        {
            "gcp.vertex.agent.llm_request": {
                "config": {
                    "system_instruction": "Be brief.",
                    "tools": [{"function_declarations": [FUNCTION]}],
                },
                "contents": ADK_CONTENTS,
            },
            "gcp.vertex.agent.llm_response": {
                "content": {"role": "model", "parts": [{"text": "It is sunny."}]}
            },
        }
    ),
    "LangChain": genai("tool", "Sunny", {"type": "function", **FUNCTION}),
    "Strands": genai("user", [{"text": "Sunny"}], STRANDS_TOOL),
    "Langfuse": as_json(
        {"langfuse.observation.input": OPENAI_REQUEST, "langfuse.observation.output": OPENAI_ANSWER}
    ),
    "OpenAI's bodies": as_json(
        {"input.value": OPENAI_REQUEST, "output.value": {"choices": [{"message": OPENAI_ANSWER}]}}
    ),
    "OpenInference": {
        "llm.input_messages.10.message.role": "tool",
        "llm.input_messages.10.message.tool_call_id": "c1",
        "llm.input_messages.10.message.content": "Sunny",
        "llm.input_messages.0.message.role": "system",
        "llm.input_messages.0.message.content": "Be brief.",
        "llm.input_messages.1.message.role": "user",
        "llm.input_messages.1.message.contents.0.message_content.type": "text",
        "llm.input_messages.1.message.contents.0.message_content.text": "Weather?",
        "llm.input_messages.2.message.role": "assistant",
        "llm.input_messages.2.message.tool_calls.0.tool_call.id": "c1",
        "llm.input_messages.2.message.tool_calls.0.tool_call.function.name": "weather",
        "llm.input_messages.2.message.tool_calls.0.tool_call.function.arguments": ARGUMENTS,
        "llm.output_messages.0.message.role": "model",
        "llm.output_messages.0.message.content": "It is sunny.",
        "llm.tools.0.tool.json_schema": json.dumps({"type": "function", "function": FUNCTION}),
    },
    "OpenLLMetry": {
        "gen_ai.prompt.0.role": "system",
        "gen_ai.prompt.0.content": "Be brief.",
        "gen_ai.prompt.1.role": "user",
        "gen_ai.prompt.1.content": "Weather?",
        "gen_ai.prompt.2.role": "assistant",
        "gen_ai.prompt.2.tool_calls.0.id": "c1",
        "gen_ai.prompt.2.tool_calls.0.name": "weather",
        "gen_ai.prompt.2.tool_calls.0.arguments": ARGUMENTS,
        "gen_ai.prompt.3.role": "tool",
        "gen_ai.prompt.3.tool_call_id": "c1",
        "gen_ai.prompt.3.content": "Sunny",
        "gen_ai.completion.0.role": "assistant",
        "gen_ai.completion.0.content": "It is sunny.",
        "llm.request.functions.0.name": "weather",
        "llm.request.functions.0.description": "Looks it up.",
        "llm.request.functions.0.parameters": json.dumps(SCHEMA),
    },
}
