"""An A2A agent at the wire that sends whatever a test scripts, and the parent's tool that asks it."""

import json

from strands import Agent

from onetree.agents.delegation import ChildrenToolProvider
from onetree.agents.offline import OfflineModel
from tests.harness.doubles import Double

EVENTS = {"content-type": "text/event-stream"}


def card(streaming=True, **fields):
    return {"name": "stock", "capabilities": {"streaming": streaming}, **fields}


class ForeignAgent(Double):
    """`script` gives each method a list of responses, of which the last repeats.

    A response is a result, a list of results for a stream, or a function that takes the request.
    """

    def __init__(self, script, streaming=True):
        self._script, self._streaming = {method: list(each) for method, each in script.items()}, streaming
        super().__init__()

    @property
    def methods(self):
        return [request.json["method"] for request in self.requests if request.body]

    def answer(self, request):
        if request.command == "GET":
            return request.reply(200, card(self._streaming, url=self.url))
        responses = self._script.get(request.json["method"]) or [error(-32601)]
        response = responses.pop(0) if len(responses) > 1 else responses[0]
        if callable(response):
            response(request)
        elif isinstance(response, list):
            request.stream(map(event, response), headers=EVENTS)
        else:
            request.reply(200, envelope(response))


def envelope(result):
    return {"jsonrpc": "2.0", "id": "1", "result": result}


def event(result):
    return f"data: {json.dumps(envelope(result), ensure_ascii=False)}\n\n".encode()


def error(code, status=200, message="No.", headers=None):
    body = {"jsonrpc": "2.0", "id": "1", "error": {"code": code, "message": message}}
    return lambda request: request.reply(status, body, headers)


def parent_of(*urls, **options):
    tools = ChildrenToolProvider(urls, **options).tools
    return Agent(model=OfflineModel(), tools=tools, callback_handler=None, record_direct_tool_call=False)


def send(parent, url, text="hooks"):
    result = parent.tool.a2a_send_message(message_text=text, target_agent_url=url)
    return result["status"], result["content"][0]["text"]


def listed(parent):
    """What the model is told of the children."""
    return parent.tool.a2a_list_discovered_agents()["content"][0]["text"]
