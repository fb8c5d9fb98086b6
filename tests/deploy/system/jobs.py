"""The Celery app. Its one job asks the parent over A2A."""

import os
import uuid
from pathlib import Path

import httpx
import names  # noqa: F401
from celery import Celery
from opentelemetry.instrumentation.celery import CeleryInstrumentor

import onetree

onetree.setup(os.environ["ROLE"])
CeleryInstrumentor().instrument()
app = Celery(broker="filesystem://", backend=f"file://{Path('results').absolute()}")
app.conf.broker_transport_options = {
    "data_folder_in": "queue",
    "data_folder_out": "queue",
    "polling_interval": 0.1,
}


@app.task(name="ask")
def ask(question):
    message = {"role": "user", "messageId": uuid.uuid4().hex, "parts": [{"kind": "text", "text": question}]}
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
    return httpx.post(os.environ["PARENT_URL"], json=call, timeout=60).json()["result"]["status"]["state"]
