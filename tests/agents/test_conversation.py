"""Follow-ups and questions back, from a plain client and through the parent."""

import json

import pytest
from inline_snapshot import snapshot

from onetree.testing import assert_one_tree, render
from tests.harness.client import Caller, message, note_of, states, text_of, words
from tests.harness.processes import http
from tests.harness.waiting import eventually


def expert_calls(models, marker):
    return [request for request in models.about(marker) if "search_docs" in request.turn.tools]


def hop(spans, service):
    return next(s for s in spans if s.service == service and "a2a.task.id" in s.attributes).attributes


def test_a_session_is_resumed_after_a_restart_and_other_sessions_see_none_of_it(world, models):
    world.env |= models.env()
    (child,) = world.children("strands")
    first = world.ask("before-restart", "--session", "kept")
    child.terminate()
    child.wait(30)
    world.serve("child", "strands", port=child.port).ready()

    second = world.ask("after-restart", "--session", "kept")
    other = world.ask("another-session", "--session", "other")
    assert {tuple(r.turn.questions) for r in models.about("after-restart")} == {
        ("before-restart", "after-restart")
    }
    assert {tuple(r.turn.questions) for r in models.about("another-session")} == {("another-session",)}
    assert len(expert_calls(models, "after-restart")) == 2
    contexts = [
        hop(world.stored(each["trace_id"]), "parent")["gen_ai.conversation.id"]
        for each in (first, second, other)
    ]
    assert contexts[0] == contexts[1] != contexts[2]


@pytest.mark.parametrize("method", ["message/send", "message/stream"])
def test_a_caller_with_no_session_gets_its_context_id_and_a_root_with_question_and_answer(llm, method):
    reply = Caller(llm.strands.url).post(method, message(f"bare {method}")).text
    task = json.loads(reply.removeprefix("data:").splitlines()[0])["result"]
    root = eventually(
        lambda: next((s for s in llm.langfuse.spans if s.attributes.get("a2a.task.id") == task["id"]), None)
    )
    spans = llm.langfuse.trace(root.trace_id, 9)
    assert_one_tree(spans)
    assert {span.attributes["session.id"] for span in spans} == {task["contextId"]}
    (row,) = (row for row in llm.langfuse.observations(root.trace_id) if row["isRootObservation"])
    assert (row["input"], row["output"]) == (f"bare {method}", words(5))


def test_a_plain_text_reply_resumes_the_task_on_the_offline_model(offline):
    caller = Caller(offline.strands.url)
    task = caller.send("How does it work?")
    assert (task["status"]["state"], note_of(task)) == (
        "input-required",
        "Which feature or task do you mean?",
    )
    assert caller.send("That one", taskId=task["id"])["status"]["state"] == "input-required"
    with caller.stream("structured output", taskId=task["id"]) as stream:
        events = list(stream)
    assert (events[0]["id"], events[0]["contextId"]) == (task["id"], task["contextId"])
    assert states(events) == ["submitted", "working", "completed"]
    assert "structured_output" in text_of(*events)


def test_any_other_data_is_a_reply_too(llm, models):
    caller = Caller(llm.strands.url)
    parts = [{"kind": "data", "data": {"part": "hooks"}}]
    caller.call("message/send", message("", taskId=caller.send("vague by-form")["id"], parts=parts))
    assert models.about("by-form")[-1].turn.results == ['{"part": "hooks"}']


def test_a_client_that_knows_strands_replies_with_data_and_may_get_it_wrong(llm, models):
    caller = Caller(llm.strands.url)
    task = caller.send("vague by-data")
    (asked,) = task["status"]["message"]["parts"][1]["data"]["interrupts"]

    def reply(response):
        parts = [{"kind": "data", "data": {"interruptResponse": response}}]
        return caller.call("message/send", message("", taskId=task["id"], parts=parts))

    assert "must be an object" in note_of(reply("hooks"))
    assert asked["interruptId"] in note_of(reply({"interruptId": "another", "response": "hooks"}))
    assert reply({"interruptId": asked["interruptId"], "response": "hooks"})["status"]["state"] == "completed"
    assert models.about("by-data")[-1].turn.results == ["hooks"]


def test_a_new_task_leaves_a_question_back_behind(llm, models):
    caller = Caller(llm.strands.url)
    waiting = caller.send("vague left-behind")
    assert text_of(caller.send("something else", contextId=waiting["contextId"])) == words(5)
    sent = models.about("left-behind")[-1].json["messages"]
    calls = [call["id"] for each in sent for call in each.get("tool_calls", ())]
    assert calls == [each["tool_call_id"] for each in sent if each["role"] == "tool"]  # or OpenAI refuses it
    assert caller.call("tasks/cancel", {"id": waiting["id"]})["status"]["state"] == "canceled"


def test_the_parent_puts_the_question_to_the_user_and_resumes_the_same_task(llm, models):
    asked = llm.ask("vague through-parent", "--session", "asked back")
    assert asked["answer"] == "strands-expert asks: Which part?"
    answered = llm.ask("the hooks", "--session", "asked back")
    assert answered["answer"] == words(5).strip()
    assert expert_calls(models, "through-parent")[-1].turn.results == ["the hooks"]

    first, second = llm.stored(asked["trace_id"]), llm.stored(answered["trace_id"])
    before, after = hop(first, "strands-expert"), hop(second, "strands-expert")
    assert before["a2a.task.id"] == after["a2a.task.id"]
    assert (before["a2a.task.state"], after["a2a.task.state"]) == (
        "TASK_STATE_INPUT_REQUIRED",
        "TASK_STATE_COMPLETED",
    )
    assert render(first) == snapshot("""\
invoke_agent parent
├─ [parent] execute_event_loop_cycle
│  ├─ [parent] chat
│  └─ [parent] execute_tool a2a_list_discovered_agents
│     ├─ [parent] GetAgentCard langchain-expert
│     └─ [parent] GetAgentCard strands-expert
└─ [parent] execute_event_loop_cycle
   ├─ [parent] chat
   └─ [parent] execute_tool a2a_send_message
      └─ [parent] SendStreamingMessage
         └─ [strands-expert] SendStreamingMessage
            └─ invoke_agent strands-expert
               └─ [strands-expert] execute_event_loop_cycle
                  ├─ [strands-expert] chat
                  └─ [strands-expert] execute_tool ask_user
""")
    assert render(second) == snapshot("""\
invoke_agent parent
├─ [parent] execute_event_loop_cycle
│  └─ [parent] execute_tool a2a_send_message
│     ├─ [parent] GetAgentCard strands-expert
│     └─ [parent] SendStreamingMessage
│        └─ [strands-expert] SendStreamingMessage
│           └─ invoke_agent strands-expert
│              ├─ [strands-expert] execute_event_loop_cycle
│              │  └─ [strands-expert] execute_tool ask_user
│              └─ [strands-expert] execute_event_loop_cycle
│                 └─ [strands-expert] chat
└─ [parent] execute_event_loop_cycle
   └─ [parent] chat
""")


def test_one_reply_reaches_both_children_that_asked_on_the_offline_model(offline):
    asked = offline.ask("How does it work?", "--session", "both ask")["answer"]
    assert sorted(asked.split("\n\n")) == [
        f"{name}-expert asks: Which feature or task do you mean?" for name in ("langchain", "strands")
    ]
    answer = offline.ask("structured output", "--session", "both ask")["answer"]
    assert [("**Source:**" in section) for section in answer.split("-expert\n")[1:]] == [True, True]


def test_a_message_to_a_working_task_is_taken_up_next(llm, models):
    caller, later = Caller(llm.strands.url), Caller(llm.strands.url, traced=True)
    task = caller.start("taken-in-turn words=15 pause=0.1")
    done = later.send("and more words=2", taskId=task["id"])
    assert (done["id"], done["status"]["state"], text_of(done)) == (
        task["id"],
        "completed",
        words(15) + words(2),
    )
    assert len([each for each in done["history"] if each["role"] == "user"]) == 2
    assert models.about("taken-in-turn")[-1].turn.questions[1:] == ["and more words=2"]
    spans = llm.langfuse.trace(later.trace_id, 9)
    assert {span.attributes["session.id"] for span in spans} == {task["contextId"]}


def test_the_served_parent_passes_a_question_back_up_and_the_reply_down(llm, models):
    parent = llm.serve("parent", "--serve").ready()
    caller = Caller(parent.url)
    task = caller.send("vague three-deep")
    assert (task["status"]["state"], note_of(task)) == ("input-required", "strands-expert asks: Which part?")
    assert text_of(caller.send("swarms", taskId=task["id"])) == words(5).strip()
    assert expert_calls(models, "three-deep")[-1].turn.results == ["swarms"]

    with caller.stream("passed-down words=600 pause=0.1") as events:
        task = next(events)
        assert "strands-expert: calling search_docs" in (note_of(event) for event in events)
        eventually(lambda: len(expert_calls(models, "passed-down")) == 2)
        caller.call("tasks/cancel", {"id": task["id"]})
        assert states(events)[-1] == "canceled"
    eventually(lambda: models.about("passed-down")[-1].hung_up, "the child's model call to stop")
    parent.terminate()


@pytest.mark.parametrize("name", ["strands", "langchain"])
def test_the_card_is_true_and_its_examples_get_sourced_answers(offline, name):
    child = getattr(offline, name)
    card = http.get(f"{child.url}/.well-known/agent-card.json").json()
    assert (card["url"], card["protocolVersion"]) == (f"{child.url}/", "0.3.0")
    assert card["capabilities"] == {"streaming": True, "pushNotifications": False}
    assert "security" not in card
    (skill,) = card["skills"]
    assert len(skill["examples"]) == 2
    for example in skill["examples"]:
        assert "**Source:**" in text_of(Caller(card["url"]).send(example))
