"""The Flask front end. It hands each question to Celery, and takes the child's push notifications."""

import jobs
from flask import Flask, request

import onetree

app = Flask(__name__)
onetree.instrument_app(app)


@app.post("/ask")
def ask():
    with onetree.session(request.json["chat"], user=request.json["user"]):
        return jobs.ask.delay(request.json["question"]).get(timeout=60)


@app.post("/pushes")
def take_push():
    return ""


@app.get("/health")
def health():
    return "ok"
