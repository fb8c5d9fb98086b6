"""OpenAI's Responses API at the wire, as a reasoning model speaks it."""

import json
import uuid
from itertools import count


def refusal(body):
    """Why the service would answer 400, if it would."""
    if unknown := {"messages", "max_tokens", "max_completion_tokens"} & body.keys():
        return f"Unknown parameter: '{unknown.pop()}'."
    if any("name" not in tool for tool in body.get("tools", ())):
        return "Missing required parameter: 'tools[0].name'."
    ids = {"function_call": set(), "function_call_output": set()}
    for item in body["input"]:
        if item.get("type") in ids:
            ids[item["type"]].add(item["call_id"])
        if (
            item.get("type") == "reasoning"
            and body.get("store") is False
            and not item.get("encrypted_content")
        ):
            return f"Item with id '{item['id']}' not found. Items are not persisted when `store` is set to false."
    if unpaired := ids["function_call"] ^ ids["function_call_output"]:
        return f"No tool output found for function call {unpaired.pop()}."
    return None


def as_messages(body):
    """The input in the shape of Chat Completions, without the model's own calls and reasoning."""
    return [
        {"role": "tool", "content": item["output"]} if item.get("type") == "function_call_output" else item
        for item in body["input"]
        if "role" in item or item.get("type") == "function_call_output"
    ]


def stream(body, usage, calls, words, reason="", omit=""):
    """`reason` makes the response incomplete, except that "refusal" is a kind of content."""
    numbers, output = count(), []
    response = {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": 0,
        "model": body["model"],
    }
    response |= {"status": "in_progress", "error": None, "incomplete_details": None, "usage": None}
    response |= {"output": output, "tools": body.get("tools", []), "tool_choice": "auto"}
    response |= {"parallel_tool_calls": True}

    def event(kind, **fields):
        data = {"type": f"response.{kind}", "sequence_number": next(numbers), **fields}
        return f"event: response.{kind}\ndata: {json.dumps(data)}\n\n".encode()

    def item(prefix, start, fill):
        start["id"] = f"{prefix}_{uuid.uuid4().hex}"
        yield event("output_item.added", output_index=len(output), item=start)
        end = start | (yield from fill({"item_id": start["id"], "output_index": len(output)}))
        yield event("output_item.done", output_index=len(output), item=end)
        output.append(end)

    def think(_):
        yield from ()
        return (
            {"encrypted_content": "gAAAAB"}
            if "reasoning.encrypted_content" in body.get("include", ())
            else {}
        )

    def say(place):
        place, text = place | {"content_index": 0}, ""
        kind, key = ("refusal", "refusal") if reason == "refusal" else ("output_text", "text")
        part = {"type": kind, key: ""} | ({} if reason == "refusal" else {"annotations": []})
        yield event("content_part.added", **place, part=part)
        for word in words:
            text += word
            yield event(f"{kind}.delta", **place, delta=word, logprobs=[])
        yield event(f"{kind}.done", **place, **{key: text}, logprobs=[])
        yield event("content_part.done", **place, part=(part := part | {key: text}))
        return {"status": "completed", "content": [part]}

    yield event("created", response=response)
    yield event("in_progress", response=response)
    yield from item("rs", {"type": "reasoning", "summary": []}, think)
    if not calls:
        message = {"type": "message", "role": "assistant", "status": "in_progress", "content": []}
        yield from item("msg", message, say)
    for call_id, name, arguments in calls:

        def call(place, arguments=arguments):
            for piece in (arguments[:3], arguments[3:]):
                yield event("function_call_arguments.delta", **place, delta=piece)
            yield event("function_call_arguments.done", **place, arguments=arguments)
            return {"status": "completed", "arguments": arguments}

        start = {"type": "function_call", "call_id": call_id, "name": name, "arguments": ""}
        yield from item("fc", start | {"status": "in_progress"}, call)
    if omit == "both":
        return
    if reason in ("", "refusal"):
        yield event("completed", response=response | {"status": "completed", "usage": usage})
    else:
        details = None if omit == "reason" else {"reason": reason}
        ended = {"status": "incomplete", "incomplete_details": details, "usage": usage}
        yield event("incomplete", response=response | ended)
