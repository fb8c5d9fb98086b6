"""An A2A caller that is nothing but JSON-RPC over HTTP."""

import json
import secrets
from contextlib import contextmanager
from urllib.parse import quote

from tests.harness.processes import http


def message(text, **ids):
    parts = [{"kind": "text", "text": text}]
    return {
        "message": {
            "kind": "message",
            "role": "user",
            "messageId": secrets.token_hex(8),
            "parts": parts,
            **ids,
        }
    }


def text_of(*holders):
    """The text of tasks, or of a stream's events."""
    artifacts = [a for each in holders for a in each.get("artifacts", [each.get("artifact")]) if a]
    return "".join(part.get("text", "") for artifact in artifacts for part in artifact["parts"])


def note_of(holder):
    """What a task or an event says about its state."""
    return holder["status"].get("message", {"parts": [{"text": ""}]})["parts"][0]["text"]


def words(count):
    """The scripted model's answer."""
    return "".join(f"w{number} " for number in range(count))


def states(events):
    found = [event["status"]["state"] for event in events if "status" in event]
    return [state for at, state in enumerate(found) if found[at - 1 : at] != [state]]


class Caller:
    """With `traced`, all its calls are in the trace `trace_id`, under a span that is never sent."""

    def __init__(self, url, token=None, traced=False, session=None, **headers):
        self.url, self.headers, self.trace_id = url.rstrip("/") + "/", headers, secrets.token_hex(16)
        if token:
            self.headers["authorization"] = f"Bearer {token}"
        if traced:
            self.headers["traceparent"] = f"00-{self.trace_id}-{secrets.token_hex(8)}-01"
            self.headers["tracestate"] = "onetree=1"
        if session:
            self.headers["baggage"] = f"session.id={quote(session, safe='')}"

    def post(self, method, params):
        return http.post(self.url, json=_call(method, params), headers=self.headers)

    def call(self, method, params):
        reply = self.post(method, params).json()
        assert "result" in reply, reply
        return reply["result"]

    def error(self, method, params):
        text = self.post(method, params).text
        return json.loads(text.partition("data:")[2] or text)["error"]["code"]

    def state(self, task):
        return self.call("tasks/get", {"id": task["id"]})["status"]["state"]

    def start(self, text, webhook=None, **ids):
        """Send without waiting for the answer."""
        options = {"blocking": False, "pushNotificationConfig": webhook}
        return self.call("message/send", {**message(text, **ids), "configuration": options})

    def send(self, text, **ids):
        return self.call("message/send", message(text, **ids))

    @contextmanager
    def events(self, method, params):
        with http.stream("POST", self.url, json=_call(method, params), headers=self.headers) as response:
            lines = response.raise_for_status().iter_lines()
            yield (json.loads(line[5:])["result"] for line in lines if line.startswith("data:"))

    def stream(self, text, **ids):
        return self.events("message/stream", message(text, **ids))


def until_first_chunk(events):
    """Read a stream up to its first piece of the answer."""
    for event in events:
        if text_of(event):
            return event
    raise AssertionError("The stream had no answer.")


def _call(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
