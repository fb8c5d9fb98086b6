"""The Celery app. Its one job asks the parent over A2A."""

import os
import uuid

import httpx
import names  # noqa: F401
from celery import Celery
from opentelemetry.instrumentation.celery import CeleryInstrumentor

import onetree

onetree.setup(os.environ["ROLE"])
CeleryInstrumentor().instrument()
app = Celery(broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])


@app.task(name="ask")
def ask(question):
    message = {"role": "user", "messageId": uuid.uuid4().hex, "parts": [{"kind": "text", "text": question}]}
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
    return httpx.post(os.environ["PARENT_URL"], json=call, timeout=60).json()["result"]["status"]["state"]
