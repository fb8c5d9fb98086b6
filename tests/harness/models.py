"""OpenAI's, Anthropic's and Bedrock's streaming APIs at the wire, in front of one scripted model.

As a parent it lists its children, asks those that the question names, and repeats their answers.
As an expert it searches and then says "w0 w1 …". Words in the question steer an expert:
`words=N`, `pause=SECONDS` between words, `vague` to ask back, `fail` for HTTP 400.
`stop=REASON` is why its words end, in its provider's terms. `url=URL` makes a parent call that address.
`omit=reason`, `omit=mark` or `omit=both` leaves that out of the end of its words.
`busy=N` throttles the question's first N requests, and `delay=SECONDS` holds each response back.
`say=JSON`, a list without spaces, gives the very chunks of an answer, and `query=JSON` the text of a search.
"""

import json
import re
import time
import uuid
from dataclasses import dataclass
from functools import partial

from tests.harness import model_errors, responses_api
from tests.harness.doubles import Double

FRESH_INPUT, CACHED_INPUT, OUTPUT = 70, 30, 20
TOKENS_PER_CALL = FRESH_INPUT + CACHED_INPUT + OUTPUT
REASONING = 5
"""Of the output, where the API tells."""
API_KEY = "model-key-0123456789"
RESPONSES_MODEL = "gpt-6-astra"
"""It takes tools only through the Responses API."""
_RESPONSES_USAGE = {
    "input_tokens": FRESH_INPUT + CACHED_INPUT,
    "input_tokens_details": {"cached_tokens": CACHED_INPUT, "cache_write_tokens": 0},
    "output_tokens": OUTPUT,
    "output_tokens_details": {"reasoning_tokens": REASONING},
    "total_tokens": TOKENS_PER_CALL,
}


@dataclass
class Turn:
    tools: list
    questions: list
    results: list
    """Of the tools called since the last question."""

    def option(self, name, default):
        found = re.search(rf"\b{name}=(\S+)", self.questions[-1])
        return type(default)(found[1]) if found else default

    def step(self):
        """Tool calls as (name, arguments), and words."""
        question = self.questions[-1]
        if "a2a_send_message" in self.tools:
            if not self.results:
                return [("a2a_list_discovered_agents", {})], []
            if len(self.results) > 1 or not self.results[0].startswith("{"):
                return [], re.findall(r"\S+\s*", "\n".join(self.results[1:] or self.results))
            cards = json.loads(self.results[0])["agents"]
            named = [card for card in cards if card["name"].partition("-")[0] in question.lower()]
            urls = [self.option("url", card["url"]) for card in named or cards[:1]]
            return [("a2a_send_message", {"message_text": question, "target_agent_url": u}) for u in urls], []
        if self.tools and not self.results:
            if "vague" in question:
                return [("ask_user", {"question": "Which part?"})], []
            query = json.loads(self.option("query", "null")) or question
            return [("search_docs", {"query": query})], []
        if self.option("say", ""):
            return [], json.loads(self.option("say", ""))
        return [], [f"w{number} " for number in range(self.option("words", 5))]

    def paced(self, words):
        for word in words:
            yield word
            time.sleep(0 if "a2a_send_message" in self.tools else self.option("pause", 0.0))


class Models(Double):
    def env(self, provider="openai"):
        if provider == "responses":
            return self.env() | {"ONETREE_MODEL": f"openai:{RESPONSES_MODEL}"}
        return {
            "openai": {"OPENAI_BASE_URL": f"{self.url}/v1", "OPENAI_API_KEY": API_KEY},
            "anthropic": {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": API_KEY},
            "bedrock": {
                "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.url,
                "AWS_REGION": "us-east-1",
                "AWS_ACCESS_KEY_ID": "test",
                "AWS_SECRET_ACCESS_KEY": API_KEY,
            },
        }[provider] | {"ONETREE_MODEL": f"{provider}:test-model"}

    def about(self, marker):
        """The requests whose conversation mentions `marker`."""
        return [
            request for request in self.requests if marker in json.dumps(request.json, ensure_ascii=False)
        ]

    def answer(self, request):
        api = {"completions": _openai, "messages": _anthropic, "converse-stream": _bedrock}
        route = request.route.rpartition("/")[2]
        if route not in (*api, "responses"):
            return request.reply(404, {"message": "Not found"})
        body = request.json
        speak = api.get(route) or partial(responses_api.stream, body, _RESPONSES_USAGE)
        turn = request.turn = _read(body)
        if speak is not _bedrock and API_KEY not in str(request.headers):
            return request.reply(
                401, {"error": {"type": "authentication_error", "message": "Incorrect API key"}}
            )
        if refusal := _refusal(route, body):
            return request.reply(400, {"error": {"type": "invalid_request_error", "message": refusal}})
        is_expert = "a2a_send_message" not in turn.tools
        if is_expert and (busy := turn.option("busy", 0)) and len(self.about(turn.questions[-1])) <= busy:
            return request.reply(*model_errors.throttled(route))
        time.sleep(turn.option("delay", 0.0) if is_expert else 0)
        if re.search(r"\bfail\b", turn.questions[-1]) and "a2a_send_message" not in turn.tools:
            return request.reply(*model_errors.invalid(route, f"Cannot answer {turn.questions[-1]}"))
        calls, words = turn.step()
        calls = [(uuid.uuid4().hex, name, json.dumps(arguments)) for name, arguments in calls]
        ending = [turn.option(name, "") for name in ("stop", "omit") if is_expert and not calls]
        kind = "application/vnd.amazon.eventstream" if speak is _bedrock else "text/event-stream"
        headers = {"content-type": kind, "transfer-encoding": "chunked"}  # or boto3 would wait for the end
        if route in ("completions", "messages"):
            speak = partial(speak, model=body["model"])
        request.stream(_chunked(speak(calls, turn.paced(words), *ending)), headers=headers)


def _refusal(route, body):
    if route == "responses":
        return responses_api.refusal(body)
    if route == "completions" and body["model"] == RESPONSES_MODEL and body.get("tools"):
        return (
            f"Function tools with reasoning_effort are not supported for {RESPONSES_MODEL} in "
            "/v1/chat/completions. Please use /v1/responses instead."
        )
    return None


def _chunked(pieces):
    yield from (b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces)
    yield b"0\r\n\r\n"


def _read(body):
    def text(content):
        return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)

    tools = body.get("tools") or body.get("toolConfig", {}).get("tools", [])
    turn = Turn([tool.get("function", tool.get("toolSpec", tool))["name"] for tool in tools], [], [])
    for message in body.get("messages") or responses_api.as_messages(body):
        content = message.get("content") or ""
        if message["role"] == "tool":
            turn.results.append(text(content))
        elif message["role"] == "user" and text(content):
            turn.questions.append(text(content))
            turn.results = []
        elif message["role"] == "user":
            turn.results += [text(block.get("toolResult", block).get("content", "")) for block in content]
    return turn


def _openai(calls, words, reason="", omit="", model="test-model"):
    def chunk(choices, **more):
        body = {"id": "c1", "object": "chat.completion.chunk", "created": 0, "model": model}
        return f"data: {json.dumps({**body, 'choices': choices, **more})}\n\n".encode()

    def delta(finish_reason=None, **fields):
        return chunk([{"index": 0, "delta": fields, "finish_reason": finish_reason}])

    yield delta(role="assistant")
    yield from (delta(**{"refusal" if reason == "refusal" else "content": word}) for word in words)
    for index, (call_id, name, arguments) in enumerate(calls):
        function = {"name": name, "arguments": arguments}
        yield delta(tool_calls=[{"index": index, "id": call_id, "type": "function", "function": function}])
    if omit == "both":
        return
    if omit != "reason":
        yield delta("tool_calls" if calls else "stop" if reason in ("", "refusal") else reason)
    usage = {"prompt_tokens": FRESH_INPUT + CACHED_INPUT, "completion_tokens": OUTPUT}
    usage |= {"total_tokens": TOKENS_PER_CALL, "prompt_tokens_details": {"cached_tokens": CACHED_INPUT}}
    usage |= {"completion_tokens_details": {"reasoning_tokens": REASONING}}
    yield chunk([], usage=usage)
    if omit != "mark":
        yield b"data: [DONE]\n\n"


def _anthropic(calls, words, reason="", omit="", model="test-model"):
    def event(kind, **fields):
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()

    # Unlike OpenAI's, this input count leaves the cache out.
    usage = {"input_tokens": FRESH_INPUT, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 10}
    message = {"id": "m1", "type": "message", "role": "assistant", "model": model, "content": []}
    yield event("message_start", message={**message, "usage": {**usage, "output_tokens": 1}})
    if not calls:
        yield event("content_block_start", index=0, content_block={"type": "text", "text": ""})
        for word in words:
            yield event("content_block_delta", index=0, delta={"type": "text_delta", "text": word})
        yield event("content_block_stop", index=0)
    for index, (call_id, name, arguments) in enumerate(calls):
        block = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
        yield event("content_block_start", index=index, content_block=block)
        yield event(
            "content_block_delta", index=index, delta={"type": "input_json_delta", "partial_json": arguments}
        )
        yield event("content_block_stop", index=index)
    if omit == "both":
        return
    reason = None if omit == "reason" else "tool_use" if calls else reason or "end_turn"
    stop = {"stop_reason": reason, "stop_sequence": None}
    yield event("message_delta", delta=stop, usage={**usage, "output_tokens": OUTPUT})  # all are cumulative
    if omit != "mark":
        yield event("message_stop")


def _bedrock(calls, words, reason="", omit=""):
    def event(kind, **fields):
        return model_errors.bedrock_frame("event", kind, fields)

    yield event("messageStart", role="assistant")
    if not calls:
        yield from (event("contentBlockDelta", contentBlockIndex=0, delta={"text": word}) for word in words)
        yield event("contentBlockStop", contentBlockIndex=0)
    for index, (call_id, name, arguments) in enumerate(calls):
        start = {"toolUse": {"toolUseId": call_id, "name": name}}
        yield event("contentBlockStart", contentBlockIndex=index, start=start)
        yield event("contentBlockDelta", contentBlockIndex=index, delta={"toolUse": {"input": arguments}})
        yield event("contentBlockStop", contentBlockIndex=index)
    if omit == "both":
        return
    yield event("messageStop", stopReason="tool_use" if calls else reason or "end_turn")
    usage = {"inputTokens": FRESH_INPUT, "outputTokens": OUTPUT, "totalTokens": TOKENS_PER_CALL}
    usage |= {"cacheReadInputTokens": 20, "cacheWriteInputTokens": 10}
    yield event("metadata", usage=usage, metrics={"latencyMs": 1})
