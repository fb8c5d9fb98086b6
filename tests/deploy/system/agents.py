"""`parent PORT` or `child PORT`: a stock A2AServer. The parent polls its child, which also pushes."""

import asyncio
import os
import sys
import uuid

import httpx
import names  # noqa: F401
import uvicorn
from a2a.server.tasks import BasePushNotificationSender, InMemoryPushNotificationConfigStore
from strands import Agent, tool
from strands.models.openai import OpenAIModel
from strands.multiagent.a2a import A2AServer

import onetree

name, port = sys.argv[1], int(sys.argv[2])
onetree.setup(name)


async def call_child(method, **params):
    async with httpx.AsyncClient() as http:
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return (await http.post(os.environ["CHILD_URL"], json=call)).json()["result"]


@tool
async def search_docs(query: str) -> str:
    """Ask the child."""
    message = {"role": "user", "messageId": uuid.uuid4().hex, "parts": [{"kind": "text", "text": query}]}
    configuration = {"blocking": False, "pushNotificationConfig": {"url": os.environ["PUSH_URL"]}}
    task = await call_child("message/send", message=message, configuration=configuration)
    while task["status"]["state"] in ("submitted", "working"):
        await asyncio.sleep(0.05)
        task = await call_child("tasks/get", id=task["id"])
    return task["status"]["state"]


def create_agent(context_id):
    tools = [search_docs] if name == "parent" else []
    return Agent(
        OpenAIModel(model_id="test-model"),
        name=name,
        description="Answers.",
        tools=tools,
        callback_handler=None,
    )


configs = InMemoryPushNotificationConfigStore()
server = A2AServer(
    agent_factory=create_agent,
    enable_a2a_compliant_streaming=True,
    push_config_store=configs,
    push_sender=BasePushNotificationSender(httpx.AsyncClient(), configs),
)
uvicorn.run(onetree.instrument_app(server.to_starlette_app()), port=port, log_level="warning")
