"""Runs the programs of `examples/frameworks`, each in its own environment, on the scripted model."""

import json
import re
import shutil
import uuid

from tests.harness.environments import python_of
from tests.harness.models import CACHED_INPUT, FRESH_INPUT, OUTPUT, REASONING, TOKENS_PER_CALL, Models, _read
from tests.harness.processes import ROOT, free_port

EXAMPLES = ROOT / "examples" / "frameworks"
AGENTS = {
    "adk": "adk_expert",
    "pydantic_ai": "pydantic-expert",
    "langgraph": "langgraph-expert",
    "openai_agents": "openai-expert",
}
"""Each environment, and the name of its example's agent."""

# The example of the OpenAI Agents SDK switches its uploads off in code, as no variable does only that.
NO_UPLOADS = {
    "AGNO_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "NO_GCE_CHECK": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
# Compiling a framework takes most of its start-up, so only the first process should have to.
SETTINGS = NO_UPLOADS | {"PYTHONDONTWRITEBYTECODE": None}


def copy_examples(folder, edit):
    shutil.copytree(EXAMPLES, folder, ignore=shutil.ignore_patterns("__pycache__"))
    for path in folder.iterdir():
        path.write_text(edit(path.read_text()))
    return folder


def allowing_raw(source):
    return re.sub(r'(onetree\.setup\("[^"]+")', r"\1, allow_raw=True", source)


def without_tracing(source):
    source = re.sub(r"with onetree\.session.*", "if True:", source)
    return re.sub(r"(?m)^(import onetree|.*  # tracing)$", "", source)


def start_child(world, framework, folder, *launcher):
    port = free_port()
    return world.start(*launcher, python_of(framework), folder / f"{framework}_child.py", port, port=port)


class FrameworkModels(Models):
    """Adds what Google ADK needs: OpenAI's chat without a stream, and a hand-over to a sub-agent."""

    def env(self):
        return super().env() | {"OPENAI_MODEL": "test-model"}

    def answer(self, request):
        if request.json.get("stream"):
            return super().answer(request)
        turn = _read(request.json)
        if "transfer_to_agent" in turn.tools:
            return request.reply(200, _completion([("transfer_to_agent", {"agent_name": "expert"})], []))
        if re.search(r"\bfail\b", turn.questions[-1]):
            return request.reply(
                400, {"error": {"type": "invalid_request_error", "message": "Cannot answer"}}
            )
        request.reply(200, _completion(*turn.step()))


def _completion(calls, words):
    message = {"role": "assistant", "content": "".join(words) or None}
    if calls:
        message["tool_calls"] = [
            {
                "id": uuid.uuid4().hex,
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(given)},
            }
            for name, given in calls
        ]
    return {
        "id": "c1",
        "object": "chat.completion",
        "created": 0,
        "model": "test-model",
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": {
            "prompt_tokens": FRESH_INPUT + CACHED_INPUT,
            "completion_tokens": OUTPUT,
            "total_tokens": TOKENS_PER_CALL,
            "prompt_tokens_details": {"cached_tokens": CACHED_INPUT},
            "completion_tokens_details": {"reasoning_tokens": REASONING},
        },
    }
