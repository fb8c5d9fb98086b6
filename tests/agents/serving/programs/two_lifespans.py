"""Serves one question in each of two `TestClient` blocks, and ends one more span afterwards."""

from fastapi import FastAPI
from opentelemetry import trace
from starlette.testclient import TestClient
from strands import Agent
from strands.multiagent.a2a import A2AServer

import onetree
from onetree.agents.offline import OfflineModel
from onetree.agents.serving import Address, StrandsService

onetree.setup("a")
message = {"role": "user", "messageId": "1", "parts": [{"kind": "text", "text": "Hello"}]}
call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}

server = A2AServer(
    agent_factory=lambda _: Agent(OfflineModel(), name="a", description="A.", callback_handler=None)
)
service = StrandsService(server, Address("127.0.0.1", 9001))
app = FastAPI(lifespan=service.lifespan)
app.mount("/", service.guard(server.to_fastapi_app()))
onetree.instrument_app(app)
for _ in range(2):
    with TestClient(app, base_url="http://127.0.0.1:9001") as client:
        print(client.post("/", json=call).json()["result"]["status"]["state"])
trace.get_tracer("app").start_span("afterwards").end()
