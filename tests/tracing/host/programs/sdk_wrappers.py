"""Prints how often a2a-sdk's wrappers run for one chunk.

It counts in a question, in a raw one from another process, in a raw one of its own, and with no rules.
"""

import asyncio
import os
import sys

from opentelemetry import context, propagate

import onetree

if os.environ["IMPORT"] == "after":
    onetree.setup("app", allow_raw=True)

from a2a import types
from a2a.server.events import EventQueue
from a2a.utils import helpers, telemetry

onetree.setup("app", allow_raw=True)


async def pass_a_chunk():
    artifact = types.Artifact(artifact_id="a", parts=[])
    chunk = types.TaskArtifactUpdateEvent(task_id="t", context_id="c", artifact=artifact)
    task = types.Task(id="t", context_id="c", status=types.TaskStatus(state="working"))
    queue = EventQueue()
    await queue.enqueue_event(chunk)
    helpers.append_artifact_to_task(task, await queue.dequeue_event())
    assert task.artifacts == [artifact]


def count_wrappers():
    files = []
    sys.setprofile(lambda frame, event, _: event == "call" and files.append(frame.f_code.co_filename))
    asyncio.run(pass_a_chunk())
    sys.setprofile(None)
    print(files.count(telemetry.__file__))


count_wrappers()
token = context.attach(propagate.extract({"baggage": "onetree.raw=true"}))
count_wrappers()
context.detach(token)
with onetree.session(raw=True):
    count_wrappers()
onetree.shutdown()
onetree.setup("app", rules=onetree.Rules())
count_wrappers()
