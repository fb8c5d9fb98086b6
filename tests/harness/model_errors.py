"""Errors as each provider sends them: as a response, or as an event inside a stream that began with 200."""

import json
import struct
import zlib


def openai(status, kind, code, message):
    return status, {"error": {"message": message, "type": kind, "param": None, "code": code}}, {}


def anthropic(status, kind, message, code=None):
    details = {"details": {"error_code": code}} if code else {}
    return status, {"type": "error", "error": {"type": kind, "message": message, **details}}, {}


def bedrock(status, name, message):
    return status, {"message": message}, {"x-amzn-errortype": name}


def throttled(route):
    if route == "messages":
        return anthropic(429, "rate_limit_error", "This request would exceed your rate limit.")
    if route == "converse-stream":
        return bedrock(429, "ThrottlingException", "Too many tokens, please wait before trying again.")
    return openai(429, "tokens", "rate_limit_exceeded", "Rate limit reached on tokens per min (TPM).")


def invalid(route, message):
    if route == "messages":
        return anthropic(400, "invalid_request_error", message)
    if route == "converse-stream":
        return bedrock(400, "ValidationException", message)
    return openai(400, "invalid_request_error", None, message)


def in_stream(api, code, message="Something happened."):
    if api == "bedrock":
        return bedrock_frame("exception", code, {"message": message})
    if api == "openai":
        return b"data: %b\n\n" % json.dumps(openai(200, "error", code, message)[1]).encode()
    if api == "anthropic":
        event = anthropic(200, code, message)[1]
    else:
        response = {"id": "r1", "status": "failed", "output": [], "error": {"code": code, "message": message}}
        event = {"type": "response.failed", "sequence_number": 0, "response": response}
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def bedrock_frame(kind, name, fields):
    """One message of AWS's event stream. `kind` is "event" or "exception"."""
    named = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(
        struct.pack(f">B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode())
        for k, v in named.items()
    )
    payload = json.dumps(fields).encode()
    prelude = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
