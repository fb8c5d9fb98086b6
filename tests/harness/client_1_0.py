"""A caller of A2A 1.0 that is nothing but HTTP, in either binding."""

import json
import secrets
from contextlib import contextmanager

from tests.harness.processes import http

BINDINGS = ("JSONRPC", "HTTP+JSON")
_ROUTES = {
    "SendMessage": "POST /message:send",
    "SendStreamingMessage": "POST /message:stream",
    "GetTask": "GET /tasks/{id}",
    "ListTasks": "GET /tasks",
    "CancelTask": "POST /tasks/{id}:cancel",
    "SubscribeToTask": "POST /tasks/{id}:subscribe",
    "CreateTaskPushNotificationConfig": "POST /tasks/{taskId}/pushNotificationConfigs",
    "ListTaskPushNotificationConfigs": "GET /tasks/{taskId}/pushNotificationConfigs",
}


def message(script="plain", **fields):
    """`tests/environments/kit_agent.py` takes its script from the start of the message's id."""
    given = {"messageId": f"{script}-{secrets.token_hex(4)}", "role": "ROLE_USER", "parts": [{"text": "Hi"}]}
    return {"message": given | fields}


def state_of(event):
    """The state in a task, or in an event that has one, without its prefix."""
    holder = event.get("task") or event.get("statusUpdate") or event
    return holder.get("status", {}).get("state", "").removeprefix("TASK_STATE_")


class NewCaller:
    def __init__(self, url, binding="JSONRPC", token=None, version="1.0"):
        self.url, self.binding, self.headers = url, binding, {"A2A-Version": version}
        if token:
            self.headers["authorization"] = f"Bearer {token}"

    def respond(self, method, params):
        return http.request(**self._request(method, params))

    def call(self, method, params):
        response = self.respond(method, params)
        assert "error" not in response.json(), response.text
        return self._result(response.json())

    def reason(self, method, params):
        """Why the call is refused."""
        error = self.respond(method, params).json()["error"]
        return error["data" if self.binding == "JSONRPC" else "details"][0]["reason"]

    def send(self, script="plain", configuration=None, **fields):
        return self.call("SendMessage", message(script, **fields) | {"configuration": configuration})["task"]

    @contextmanager
    def events(self, method, params):
        with http.stream(**self._request(method, params)) as response:
            lines = response.raise_for_status().iter_lines()
            yield (self._result(json.loads(line[5:])) for line in lines if line.startswith("data:"))

    def _request(self, method, params):
        if self.binding == "JSONRPC":
            call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return {"method": "POST", "url": self.url, "json": call, "headers": self.headers}
        verb, path = _ROUTES[method].split()
        rest = {key: value for key, value in params.items() if f"{{{key}}}" not in path}
        body = {"params" if verb == "GET" else "json": rest}
        return {"method": verb, "url": self.url + path.format(**params), "headers": self.headers} | body

    def _result(self, reply):
        return reply["result"] if self.binding == "JSONRPC" else reply
