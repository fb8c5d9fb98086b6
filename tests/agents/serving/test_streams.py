"""Progress, cancel, and streams that break."""

import asyncio
import socket
import threading
import time
from contextlib import suppress

import pytest
from a2a.server.tasks import TaskUpdater
from hypothesis import given
from hypothesis import strategies as st

from onetree.agents.delegation.remote import RemoteAgent
from onetree.agents.serving.answer import Answer
from onetree.agents.turn import Progress
from onetree.errors import Problem
from tests.harness.client import Caller, note_of, states, text_of, until_first_chunk, words
from tests.harness.nginx import nginx
from tests.harness.processes import free_port, http
from tests.harness.waiting import eventually

ENDLESS = "words=600 pause=0.1"


class Relay:
    """A network between the parent and a child, which can be slow or cut its connections."""

    def __init__(self, port, delay=0.0):
        self._port, self._delay, self._open = port, delay, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url, self.seen = f"http://127.0.0.1:{self._listener.getsockname()[1]}", b""
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._open.append(self._listener)
        self.cut()

    def cut(self):
        while self._open:
            with suppress(OSError), self._open.pop() as connection:
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                self._open += [near, far]
                for way in ((near, far, 0), (far, near, self._delay)):
                    threading.Thread(target=self._copy, args=way, daemon=True).start()

    def _copy(self, source, target, delay):
        with suppress(OSError):
            while data := source.recv(65536):
                self.seen += data
                time.sleep(delay)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


def test_status_updates_say_what_the_child_is_doing(llm):
    with Caller(llm.strands.url).stream("progress") as stream:
        events = list(stream)
    assert [(event["status"]["state"], note_of(event)) for event in events if "status" in event] == [
        ("submitted", ""),
        ("working", ""),
        ("working", "calling search_docs"),
        ("completed", ""),
    ]
    assert (text_of(*events), events[-2]["lastChunk"], events[-1]["final"]) == (words(5), True, True)


def test_through_nginx_the_first_chunk_comes_early_and_the_card_has_the_public_address(world, models):
    public = f"http://127.0.0.1:{(port := free_port())}"
    child = world.serve(
        "child", "strands", **models.env(), ONETREE_PUBLIC_URL=f"{public}/agents/{{name}}/"
    ).ready()
    kept = f"location /agents/strands-expert {{ proxy_pass {child.url}; }}"
    nginx(world, f"{kept} location /stripped/ {{ proxy_pass {child.url}/; }}", port)

    for path in ("agents/strands-expert", "stripped"):
        assert (
            http.get(f"{public}/{path}/.well-known/agent-card.json").json()["url"]
            == f"{public}/agents/strands-expert/"
        )
        caller = Caller(f"{public}/{path}")
        with caller.stream(f"proxied {ENDLESS}") as events:
            first = until_first_chunk(events)
            so_far = text_of(caller.call("tasks/cancel", {"id": first["taskId"]}))
        assert len(so_far.split()) < 10 + len(text_of(first).split())  # one buffer of nginx holds more
    assert (
        world.ask("hooks", **models.env(), ONETREE_AGENT_URLS=f"{public}/agents/strands-expert")["answer"]
        == words(5).strip()
    )


def test_a_cancel_stops_the_model_reaches_every_stream_and_spares_other_tasks(llm, models):
    caller = Caller(llm.strands.url, traced=True)
    spared = Caller(llm.strands.url).start(f"spared {ENDLESS}")
    with caller.stream(f"doomed {ENDLESS}") as first:
        task = {"id": until_first_chunk(first)["taskId"]}
        with caller.events("tasks/resubscribe", task) as second:
            next(second)
            assert caller.call("tasks/cancel", task)["status"]["state"] == "canceled"
            assert states(first)[-1] == states(second)[-1] == "canceled"
    eventually(lambda: models.about("doomed")[-1].hung_up, "the model call to stop")
    assert (caller.state(task), caller.state(spared)) == ("canceled", "working")
    assert caller.error("tasks/cancel", task) == -32002
    assert not [span.name for span in llm.stored(caller.trace_id) if span.error and "Cancel" not in span.name]
    caller.call("tasks/cancel", {"id": spared["id"]})


def test_a_canceled_turn_leaves_the_conversation_usable(llm, models):
    caller = Caller(llm.strands.url)
    context = caller.send("kept-turn")["contextId"]
    dropped = caller.start(f"dropped {ENDLESS}", contextId=context)
    queued = caller.start("queued", contextId=context)
    for task in (queued, dropped):
        assert caller.call("tasks/cancel", {"id": task["id"]})["status"]["state"] == "canceled"
    caller.send("next", contextId=context)
    assert models.about("kept-turn")[-1].turn.questions == ["kept-turn", "next"]


def test_a_task_takes_ten_waiting_messages(llm):
    caller = Caller(llm.strands.url)
    task = caller.start(ENDLESS)
    for _ in range(10):
        caller.start("more", taskId=task["id"])
    with pytest.raises(AssertionError, match="10 messages waiting"):
        caller.start("too much", taskId=task["id"])
    assert caller.call("tasks/cancel", {"id": task["id"]})["status"]["state"] == "canceled"


def test_resubscribing_gives_the_whole_answer_once(llm):
    caller = Caller(llm.strands.url)
    with caller.stream("words=40 pause=0.02") as events:
        task = {"id": until_first_chunk(events)["taskId"]}
    for _ in ("while it works", "after its end"):
        with caller.events("tasks/resubscribe", task) as stream:
            events = list(stream)
        assert (text_of(*events), states(events)[-1], events[-1]["final"]) == (words(40), "completed", True)
    assert text_of(caller.call("tasks/get", task)) == words(40)


def test_the_parent_picks_up_a_stream_however_often_it_breaks(llm):
    async def ask(relay):
        asking = asyncio.create_task(
            RemoteAgent(relay.url).ask("words=60 pause=0.05", None, None, lambda _: None)
        )
        for _ in range(4):
            relay.seen = b""
            await asyncio.to_thread(eventually, lambda: relay.seen.count(b"data:") > 1 or asking.done())
            relay.cut()
        return await asking

    with Relay(llm.strands.port) as relay:
        assert asyncio.run(ask(relay)).text == words(60)


def test_giving_up_before_the_tasks_id_has_arrived_still_cancels_it(llm):
    async def give_up(relay):
        asking = asyncio.create_task(RemoteAgent(relay.url).ask(ENDLESS, None, None, lambda _: None))
        await asyncio.to_thread(eventually, lambda: b"text/event-stream; charset" in relay.seen)
        asking.cancel()
        await asyncio.wait([asking])

    with Relay(llm.strands.port, delay=0.1) as relay:
        asyncio.run(give_up(relay))
        eventually(lambda: b'"state":"canceled"' in relay.seen, "the cancel")


def test_the_parent_tells_why_a_stream_was_refused(llm):
    with pytest.raises(Problem, match="strands-expert refused the message: The message is blank"):
        asyncio.run(RemoteAgent(llm.strands.url).ask(" ", None, None, print))


@given(st.lists(st.text(max_size=3) | st.just(Progress("agent", "working", "|")) | st.none(), max_size=12))
def test_merging_chunks_loses_nothing_and_keeps_the_order(steps):
    sent = []

    class Queue:
        async def enqueue_event(self, event):
            holder = event.artifact if event.kind == "artifact-update" else event.status.message
            sent.append(holder.parts[0].root.text)

    async def write():
        answer = Answer(TaskUpdater(Queue(), "task", "context"), "agent")
        for step in steps:
            if step is None:
                await asyncio.sleep(0)
            else:
                (answer.text if isinstance(step, str) else answer.progress)(step)
        await answer.close()

    asyncio.run(write())
    assert "".join(sent) == "".join(getattr(step, "note", step) for step in steps if step)
