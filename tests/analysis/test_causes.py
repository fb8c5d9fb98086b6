"""What is said of a trace as a whole: its answer, its first cause, its slowest span and its diagram."""

from dataclasses import replace

import pytest

from onetree.analysis import causes, summary
from onetree.analysis.details import readable
from onetree.analysis.tree import Tree
from onetree.analysis.views.sequence import exchange
from onetree.analysis.views.terminal import waterfall
from onetree.testing import render
from onetree.tracing import keys
from tests.harness.traces import MS, agent, chat, hop, node, post, tool, trace

pytestmark = pytest.mark.fast

CANCELLED = {"onetree.cancelled": True}


def says(text):
    return {"attributes": {"output.value": text}}


ASKED = tool("ask", hop("client", hop("server", service="child", **says("Child.")), **says("Child.")))


@pytest.mark.parametrize(
    ("top", "answer"),
    [
        (agent("a", ASKED, **says("Mine.")), "Mine."),
        (agent("a", chat(**says("Let me ask.")), ASKED, chat(**says("Mine.")), node("save")), "Mine."),
        (post("server", agent("a", ASKED, **says("Mine.")), chat(**says("A title"))), "Mine."),
        (node("script", hop("client", **says("Child."))), "Child."),
        (agent("a", **says('{"content": {"parts": [{"text": "Mine."}], "role": "model"}}')), "Mine."),
        (agent("a", ASKED), ""),
        (agent("a", ASKED, chat(error="401"), error="401"), ""),
        (agent("a", chat(**says("Let me ask.")), ASKED, attributes=CANCELLED), ""),
        (post("server", agent("a", ASKED, error="401")), ""),
        (node("cycle", chat(**says("The root was lost.")), parent_id="f" * 16), ""),
        (hop("server", parent_id="f" * 16, **says("Child.")), "Child."),
    ],
)
def test_the_answer_is_the_one_that_the_user_got(top, answer):
    assert summary.answer(Tree(trace(top))) == answer


def test_an_mcp_tool_that_refuses_is_the_cause_and_its_caller_has_the_message():
    missing = tool("fetch", node("GET", error=""))
    server = tool("served", attributes={"error.type": "tool_error"}, error="")
    tree = Tree(trace(agent("a", missing, tool("search", node("MCP send", server), error="No query"))))
    cause = causes.harmful_failures(tree)[0]
    assert (cause.name, causes.reason(tree, cause)) == ("execute_tool served", "No query")
    assert causes.failures(tree)[-1].name == "GET"


@pytest.mark.parametrize(
    ("top", "who"),
    [
        (agent("a", chat(attributes=CANCELLED), attributes=CANCELLED), "the user of parent"),
        (hop("server", chat(attributes=CANCELLED), attributes=CANCELLED), "the caller of parent"),
        (agent("a", hop("client", chat(attributes=CANCELLED), attributes=CANCELLED)), "parent"),
        (agent("a", post("client", post("server", chat(attributes=CANCELLED), service="child"))), "parent"),
        (post("server", chat(attributes=CANCELLED)), "the caller of parent"),
        (
            agent("a", hop("client", chat(attributes=CANCELLED), state="canceled", attributes=CANCELLED)),
            "child, or another of its callers",
        ),
    ],
)
def test_a_cancellation_names_who_began_it_and_what_was_running(top, who):
    found = causes.cancellation(Tree(trace(top)))
    assert (found.who, [span.name for span in found.running]) == (who, ["chat"])


def test_a_wait_that_a_library_cancels_is_no_cancellation():
    assert causes.cancellation(Tree(trace(agent("a", node("dequeue_event", attributes=CANCELLED))))) is None


@pytest.mark.parametrize(
    ("ending", "result"), [({"error": "400"}, "failed"), ({"attributes": CANCELLED}, "cancelled")]
)
def test_a_raw_call_with_two_server_spans_has_its_agents_outcome_and_time(ending, result):
    inner = post("server", agent("child", chat(**ending), **ending), service="child")
    spans = trace(
        agent("a", tool("a2a_send_message", post("client", post("server", service="child"), inner)))
    )
    # The model call takes a second, and both server spans wait for it.
    tree = Tree(replace(span, end=span.end + 1000 * MS) for span in spans)
    assert exchange(tree).messages[2].text.startswith(result)
    assert causes.slowest(tree, 1)[0][0].name == "chat"


def test_a_raw_call_that_timed_out_and_its_cancel_are_told_apart():
    def served(handler, **fields):
        inside = node(f"a2a.server.Handler.{handler}")
        return post("client", post("server", inside, service="child", **fields))

    calls = served("on_message_send_stream", error=""), served("on_cancel_task")
    tree = Tree(trace(agent("a", tool("a2a_send_message", *calls, error="No answer in time."))))
    said = [each.text.partition(",")[0] for each in exchange(tree).messages[1:-1]]
    assert said == ["SendStreamingMessage", "failed", "CancelTask", "done"]
    assert causes.harmful_failures(tree)[0].name == "execute_tool a2a_send_message"


def test_a_raw_call_to_an_untraced_agent_has_its_tools_outcome():
    tree = Tree(trace(agent("a", tool("a2a_send_message", post("client"), error="The task failed."))))
    assert exchange(tree).messages[2].failed


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        ([{"type": "text", "text": "one\ntwo", "id": "lc_1"}], "one\ntwo"),
        ('[{"text": "one\\ntwo"}]', "one\ntwo"),
        ({"content": "one\ntwo", "path": "C:\\new"}, '{\n  "content": "one\ntwo",\n  "path": "C:\\\\new"\n}'),
        ("1.50", "1.50"),
    ],
)
def test_a_tools_result_has_real_line_breaks(result, shown):
    assert readable(result) == shown


def test_a_total_that_leaves_a_call_out_has_a_plus():
    tree = Tree(trace(agent("a", chat(), chat("many", "some"))))
    assert "110+ tokens" in next(waterfall(tree, 100)).plain


def test_a_root_under_a_platforms_span_is_not_called_an_orphan():
    spans = trace(agent("a", parent_id="f" * 16, attributes={keys.ROOT: True}))
    assert render(spans) == "invoke_agent a\n"
    assert "orphan" not in "".join(line.plain for line in waterfall(Tree(spans), 100))
