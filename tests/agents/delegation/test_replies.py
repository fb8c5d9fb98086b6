"""The parent's tool against agents that answer in the many ways that A2A allows, over HTTP."""

import asyncio
import json
import threading
import time
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path

import pytest

from onetree.agents.delegation import following
from onetree.agents.delegation.remote import RemoteAgent
from onetree.tracing.a2a_wire.responses import MAX_BODY
from tests.harness.a2a_events import artifact, chunk, said, status, task
from tests.harness.foreign_agent import EVENTS, ForeignAgent, envelope, error, event, parent_of, send

ANSWER, PIECES = "The shelf holds 42.", ["The ", "sh", "elf ", "holds ", "42."]
BEGIN, END = task("submitted"), status("completed", final=True)
WHOLE = task("completed", artifacts=[artifact(*PIECES)])
STREAM, SEND, GET, SUBSCRIBE = "message/stream", "message/send", "tasks/get", "tasks/resubscribe"
THOUGHT = {"kind": "text", "text": "Hmm.", "metadata": {"adk_thought": True}}
TOOL_CALL = {"kind": "data", "data": {"name": "count"}, "metadata": {"adk_type": "function_call"}}


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(following, "_RETRY_DELAYS", (0.001,) * 3)
    monkeypatch.setattr(following, "_STREAM_END_TIMEOUT", 0.1)


def ask(script, streaming=True, **options):
    with ForeignAgent(script, streaming) as agent:
        return *send(parent_of(agent.url, **options), agent.url), agent.methods


def raw(*pieces, **headers):
    return lambda request: request.stream(pieces, headers=EVENTS | headers)


def slowly(first, second):
    def answer(request):
        request.stream([event(first)], headers=EVENTS)
        time.sleep(0.2)
        request.wfile.write(event(second))

    return answer


STREAMS = {
    "a whole task": [WHOLE],
    "appended chunks": [BEGIN, *(chunk(p, append=bool(n)) for n, p in enumerate(PIECES)), END],
    "append on the first too": [BEGIN, *(chunk(p, append=True) for p in PIECES), END],
    "snapshots": [BEGIN, *map(chunk, accumulate(PIECES)), END],
    "whole tasks, with a new artifact id in each": [
        *(task("working", artifacts=[artifact(text, id=text)]) for text in accumulate(PIECES)),
        WHOLE,
    ],
    "an empty last chunk": [BEGIN, chunk(ANSWER), chunk("", lastChunk=True), END],
    "ADK": [
        status("submitted", message=said("How many?", role="user")),
        chunk(THOUGHT, TOOL_CALL, id="first"),
        *(chunk(p, append=True) for p in PIECES),
        chunk(ANSWER, lastChunk=True),
        END,
    ],
    "a message": [said(ANSWER)],
    "a message that leaves its task working": [BEGIN, status("working", "Counting"), said(ANSWER)],
    "a chunk without an id, and then the whole task": [chunk(ANSWER, id=None), WHOLE],
    "a message and then the end": [BEGIN, said(ANSWER), END],
    "the closing status": [BEGIN, status("working"), status("completed", ANSWER)],
    "a closing status that repeats the artifact": [chunk(ANSWER), status("completed", ANSWER)],
    "a working status": [status("working", ANSWER), END],
    "Strands' older streaming": [BEGIN, *(status("working", p) for p in PIECES), chunk(ANSWER), END],
    "progress and an artifact": [status("working", "Counting every one of them"), chunk(ANSWER), END],
    "chunks and then the whole task": [
        BEGIN,
        chunk("The "),
        task("working"),
        chunk("sh", append=True),
        WHOLE,
    ],
    "an artifact after the end": [BEGIN, END, chunk(ANSWER)],
    "no final": [chunk(ANSWER), status("completed", final=False)],
    "the history": [
        task("completed", history=[said("Old."), said("How many?", role="user"), said(ANSWER)]),
    ],
}


@pytest.mark.parametrize("shape", STREAMS)
def test_the_answer_is_found_in(shape):
    assert ask({STREAM: [STREAMS[shape]]}) == ("success", ANSWER, [STREAM])


def test_a_message_before_a_break_is_not_taken_for_the_whole_answer():
    broken = raw(event(BEGIN), event(said("One moment.")), **{"content-length": 99_999})
    assert ask({STREAM: [broken], GET: [WHOLE]})[1] == f"{ANSWER}\n\nOne moment."


def test_a_failure_keeps_its_reason_whether_the_task_or_the_error_has_it():
    def reply(**fields):
        return b"data: %b\n\n" % json.dumps({"jsonrpc": "2.0", "id": 1, **fields}).encode()

    vague = {"code": -32603, "message": "Internal error"}
    clear = {"code": -32603, "message": "The shelf fell."}
    for pieces in (
        [reply(result=task("failed"), error=clear)],
        [reply(result=status("failed", "The shelf fell."), error=vague)],
        [reply(result=status("failed", "The shelf fell."), error=clear)],
        [reply(result=task("failed")), reply(error=clear)],
    ):
        outcome, text, _ = ask({STREAM: [raw(*pieces)]})
        assert (outcome, text.count("The shelf fell.")) == ("error", 1)


def test_a_sign_off_does_not_replace_the_answer_before_it():
    stream = [status("working", "42"), status("completed", "Task completed successfully.")]
    assert ask({STREAM: [stream]})[1] == "42\n\nTask completed successfully."


def test_data_is_json_and_a_file_is_a_note():
    contents = [
        "Here:",
        {"kind": "data", "data": {"棚": 42}},
        {"kind": "file", "file": {"name": "a.png", "mimeType": "image/png", "bytes": "AAAA" * 100}},
        {"kind": "file", "file": {"name": "b.pdf", "mimeType": "application/pdf", "uri": "s3://files/b"}},
        {"kind": "file", "file": {"uri": "data:image/gif;base64," + "AAAA" * 50}},
        {"kind": "text"},
    ]
    for result in (said(*contents), task("completed", artifacts=[artifact(*contents)])):
        assert [line for line in ask({SEND: [result]}, streaming=False)[1].splitlines() if line] == [
            "Here:",
            '{"棚": 42}',
            "a.png [image/png, 300 bytes]",
            "b.pdf [application/pdf at s3://files/b]",
            "[image/gif, 150 bytes]",
        ]


def test_separate_texts_all_stay():
    artifacts = [artifact("First.", id="1"), artifact("Second.", id="2")]
    assert (
        ask({STREAM: [[task("completed", "Enjoy.", artifacts=artifacts)]]})[1]
        == "First.\n\nSecond.\n\nEnjoy."
    )
    assert ask({STREAM: [[said("4", "42")]]})[1] == "4\n42"


def test_a_long_answer_is_cut():
    _, text, _ = ask({STREAM: [[*[chunk("x" * 50_000, append=True)] * 5, END]]})
    assert text == "x" * 200_000 + "…[cut: 50,000 more characters]"


PRETTY = b"".join(
    b"data: %b\r\n" % line for line in json.dumps(envelope(WHOLE), indent=1).encode().split(b"\n")
)
FRAMINGS = {
    "plain JSON": WHOLE,
    "several lines, byte by byte": raw(*(bytes([each]) for each in PRETTY + b"\r\n")),
    "CR and a BOM": raw(b"\xef\xbb\xbf", (event(chunk(ANSWER)) + event(END)).replace(b"\n", b"\r")),
    "pings": raw(
        b": hi\n\nevent: ping\ndata: now\n\ndata:\n\ndata: {}\n\n", event(WHOLE), b"data: [DONE]\n\n"
    ),
    "no last blank line": raw(event(WHOLE).rstrip()),
    "an error after the end": raw(event(WHOLE), b'data: {"error": {"code": -32603, "message": "Oops"}}\n\n'),
    "an error after an end that is not final": raw(
        event(chunk(ANSWER)),
        event(status("completed", final=False)),
        b'data: {"error": {"message": "Oops"}}\n\n',
    ),
    "an upper-case type": raw(event(WHOLE), **{"content-type": "Text/Event-Stream"}),
    "a break after the end": raw(event(WHOLE), **{"content-length": 99_999}),
}


@pytest.mark.parametrize("framing", FRAMINGS)
def test_the_stream_is_read_with(framing):
    assert ask({STREAM: [FRAMINGS[framing]]}) == ("success", ANSWER, [STREAM])


def test_a_stream_that_stays_open_after_the_end_is_left():
    def stay(request):
        request.stream([event(WHOLE)], headers=EVENTS)
        left.wait(30)

    left = threading.Event()
    assert ask({STREAM: [stay]}, timeout=20) == ("success", ANSWER, [STREAM])
    left.set()


HALF = [BEGIN, chunk("The ")]
BROKEN = raw(*map(event, HALF), event(END)[:30], **{"content-length": 99_999})
DETOURS = {
    "no streaming after all": ({STREAM: [error(-32004)], SEND: [WHOLE]}, [STREAM, SEND]),
    "busy": ({STREAM: [error(-32000, 429, headers={"retry-after": 0}), [WHOLE]]}, [STREAM] * 2),
    "a redirect": ({STREAM: [lambda r: r.reply(301, headers={"location": "/a2a/"}), [WHOLE]]}, [STREAM] * 2),
    "an echo of the question": ({STREAM: [slowly(said("How many?", role="user"), WHOLE)]}, [STREAM]),
    "only the stored task": ({STREAM: [[BEGIN, END]], GET: [WHOLE]}, [STREAM, GET]),
    "resumed with the task": ({STREAM: [BROKEN], SUBSCRIBE: [[WHOLE]]}, [STREAM, SUBSCRIBE]),
    "resumed after a gap": (
        {STREAM: [HALF], SUBSCRIBE: [[chunk("42.", append=True), END]], GET: [WHOLE]},
        [STREAM, SUBSCRIBE, GET],
    ),
    "final while it works": (
        {STREAM: [[status("working", final=True)]], GET: [task("working"), WHOLE]},
        [STREAM, SUBSCRIBE, GET, GET],
    ),
    "polls that fail": (
        {SEND: [BEGIN], GET: [error(-32603), error(0, 500), task("unknown"), error(0, 429), WHOLE]},
        [STREAM, SEND, *[GET] * 5],
    ),
}


@pytest.mark.parametrize("detour", DETOURS)
def test_the_answer_comes_after(detour):
    script, methods = DETOURS[detour]
    assert ask(script) == ("success", ANSWER, methods)


def test_a_poll_asks_for_the_history():
    def as_the_javascript_sdk(request):
        history = [said(ANSWER)] if request.json["params"].get("historyLength") else []
        request.reply(200, envelope(task("completed", history=history)))

    assert ask({SEND: [BEGIN], GET: [as_the_javascript_sdk]}, streaming=False)[1] == ANSWER


def test_a_question_that_is_only_in_the_stored_task_is_fetched():
    script = {STREAM: [[BEGIN, status("input-required")]], GET: [task("input-required", "Which shelf?")]}
    with ForeignAgent(script) as agent:
        assert asyncio.run(RemoteAgent(agent.url).ask("How many?", None, None, print)).said == "Which shelf?"


def test_a_working_task_is_polled_until_the_timeout_and_then_canceled():
    script = {SEND: [BEGIN], GET: [task("working", artifacts=[artifact("The ")])]}
    state, text, methods = ask(script, streaming=False, timeout=1)
    assert (state, methods[-1], methods.count(GET) > 3) == ("error", "tasks/cancel", True)
    assert text.endswith("Raise ONETREE_AGENT_TIMEOUT to wait longer.\n\nIts unfinished answer:\nThe ")


@pytest.mark.parametrize("state", ["failed", "rejected", "canceled", "auth-required"])
def test_a_task_that_ends_badly_gives_its_reason_and_what_it_had(state):
    ended = "waits for a sign-in" if state == "auth-required" else f"ended as {state}"
    assert ask({STREAM: [[chunk("Half"), status(state, "No shelf.")]]})[:2] == (
        "error",
        f"stock's task {ended}. No shelf.\n\nIts unfinished answer:\nHalf",
    )


NO_ANSWERS = {
    "an empty stream": ([], "was lost", []),
    "a page": (raw(*map(event, HALF), b"data: <html>\n\n"), "no valid A2A answer", ["tasks/cancel"]),
    "an error": (
        raw(*map(event, HALF), b'data: {"error": {"message": "Oops"}}\n\n'),
        "Oops",
        ["tasks/cancel"],
    ),
    "a huge event": (
        lambda request: raw(*map(event, HALF), b"data:".ljust(MAX_BODY + 1))(request),
        "larger than 32 MB",
        ["tasks/cancel"],
    ),
    "a huge body": (lambda request: request.stream([b"{}".ljust(MAX_BODY + 1)]), "larger than 32 MB", []),
    "a wrong shape": ([{"status": 3}], "no valid A2A answer", []),
    "no task": ({"hello": 1}, "was lost", []),
    "an error after a message": (
        raw(event(BEGIN), event(said("One moment.")), b'data: {"error": {"message": "Oops"}}\n\n'),
        "Oops",
        [],
    ),
}


@pytest.mark.parametrize(("response", "reason", "then"), NO_ANSWERS.values(), ids=NO_ANSWERS)
def test_what_is_no_answer_is_a_failure(response, reason, then):
    state, text, methods = ask({STREAM: [response]})
    assert (state, reason in text, methods) == ("error", True, [STREAM, *then])


def test_an_agent_that_stays_out_of_reach_is_given_up():
    state, text, methods = ask({SEND: [BEGIN], GET: [error(0, 502)]}, streaming=False)
    assert (state, "was lost" in text, methods) == ("error", True, [SEND, GET, GET, GET])


def test_a_question_comes_with_its_artifact_and_the_reply_gets_past_the_stale_task():
    asking = task("input-required", "Which shelf?")

    with ForeignAgent({STREAM: [[chunk("There are two."), asking], slowly(asking, WHOLE)]}) as agent:
        child = RemoteAgent(agent.url)
        question = asyncio.run(child.ask("How many?", None, None, print))
        assert question.said == "There are two.\n\nWhich shelf?"
        assert asyncio.run(child.ask("The top", question.context_id, question.task_id, print)).text == ANSWER
    assert agent.requests[-1].json["params"]["message"]["taskId"] == "t"


def test_the_hop_agrees_with_the_parent_on_every_reply(world):
    responses = {
        **STREAMS,
        **FRAMINGS,
        **{name: response for name, (response, _, _) in NO_ANSWERS.items()},
        "a late second artifact": slowly(WHOLE, chunk("More.", id="b")),
        "a failed task": [BEGIN, status("failed", "No shelf.")],
    }
    with ExitStack() as running:
        agents = [running.enter_context(ForeignAgent({STREAM: [each]})) for each in responses.values()]
        done = world.python(Path(__file__).with_name("programs") / "ask_traced.py", *(a.url for a in agents))
    assert (done.returncode, done.stderr) == (0, "")
    seen = dict(zip(responses, map(json.loads, done.stdout.splitlines()), strict=True))
    assert {name: each["hop"] for name, each in seen.items()} == {
        name: each["parent"] for name, each in seen.items()
    }
    assert {name for name, each in seen.items() if each["parent"] == "failed"} == {
        *NO_ANSWERS,
        "a failed task",
    }
