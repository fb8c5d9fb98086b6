"""Makes a call through a transport that hands the response over already read, and prints the hop's state."""

import httpx

import onetree
from onetree.testing import capture

onetree.setup("caller")
result = {"result": {"id": "1", "status": {"state": "completed"}}}
client = httpx.Client(transport=httpx.MockTransport(lambda request: httpx.Response(200, json=result)))
with capture() as spans:
    client.post("http://127.0.0.1/", json={"jsonrpc": "2.0", "method": "tasks/get"})
print(*(span.attributes["a2a.task.state"] for span in spans))
