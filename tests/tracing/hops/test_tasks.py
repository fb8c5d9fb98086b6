"""A task is one trace, however it is followed, and in whatever kind of app it is served."""

from importlib.util import find_spec
from pathlib import Path

import pytest
from inline_snapshot import snapshot

from onetree import default_rules
from onetree.analysis.checks import check
from onetree.analysis.tree import Tree
from onetree.testing import assert_one_tree, render
from onetree.tracing import keys
from onetree.tracing.a2a_wire import states
from tests.harness.collector import Collector
from tests.harness.processes import World

pytestmark = pytest.mark.library

PROGRAM = Path(__file__).with_name("programs") / "follow_tasks.py"
FRAMEWORKS = [name for name in ("flask", "django", "fastapi") if find_spec(name)]
KINDS = [*FRAMEWORKS, "wsgi_function", "asgi_function", "stock_instrumented", "starlette"]


@pytest.fixture(scope="module")
def spans(tmp_path_factory):
    with Collector() as collector, World(tmp_path_factory.mktemp("tasks"), **collector.env) as world:
        done = world.python(PROGRAM, KINDS=" ".join(KINDS), ONETREE_AGENT_URLS=None)
    assert done.returncode == 0, done.stderr
    return collector.spans()


def of_session(spans, session):
    return [span for span in spans if span.attributes.get(keys.SESSION) == session]


def tree_of(spans, session):
    found = of_session(spans, session)
    assert_one_tree(found)
    assert [span for span in spans if span.trace_id == found[0].trace_id] == found
    return render(found)


def test_polls_make_no_traces_even_of_a_task_that_the_server_does_not_know(spans):
    assert [span.name for span in spans if span.attributes.get(keys.SESSION) in (None, "c")] == []


@pytest.mark.parametrize("kind", KINDS)
def test_an_untraced_callers_twelve_polls_are_one_span_in_its_messages_trace(spans, kind):
    assert tree_of(spans, f"{kind} completed") == "SendMessage\n├─ invoke_agent slow\n└─ GetTask\n"
    poll = of_session(spans, f"{kind} completed")[-1].attributes
    assert (poll[keys.STATE], poll[keys.POLLS]) == (states.COMPLETED, 10)


def test_polls_outside_any_span_and_session_join_the_message_on_both_sides(spans):
    assert tree_of(spans, "no span completed") == snapshot("""\
SendMessage
├─ SendMessage
│  ├─ invoke_agent slow
│  └─ GetTask
└─ GetTask
""")


def test_a_task_that_was_sent_with_content_off_keeps_it_off_in_later_polls(spans):
    polls = [span for span in of_session(spans, "private completed") if span.name == "GetTask"]
    assert [span.attributes.get(keys.CONTENT_OFF) for span in polls] == [True, True]


def test_the_poll_that_sees_the_task_fail_is_an_error_on_both_sides(spans):
    assert tree_of(spans, "in a tool failed") == snapshot("""\
execute_tool ask
├─ SendMessage
│  └─ SendMessage
│     ├─ invoke_agent slow
│     └─ GetTask (error)
└─ GetTask (error)
""")


@pytest.mark.parametrize("session", ["no span completed", "in a tool failed", "cancelled", "pushed"])
def test_check_finds_no_gap_in_such_a_trace(spans, session):
    codes = {found.code for found in check(Tree(of_session(spans, session)), default_rules(), lambda: spans)}
    assert codes.isdisjoint({"split-task", "split-trace", "missing-side", "doubled-hop", "orphans"})


def test_a_reply_is_a_new_trace_with_a_link_to_the_pause_which_is_no_error(spans):
    paused = of_session(spans, "replied input-required")
    assert "error" not in tree_of(spans, "replied input-required")
    assert tree_of(spans, "the reply") == "SendMessage\n└─ SendMessage\n   └─ invoke_agent slow\n"
    links = {span.kind: link.id for span in of_session(spans, "the reply") for link in span.links}
    assert links == {span.kind: span.id for span in paused if span.name == "SendMessage"}


def test_a_cancel_joins_its_task_and_a_refused_call_never_does(spans):
    assert tree_of(spans, "cancelled") == snapshot("""\
SendMessage
├─ SendMessage
│  ├─ invoke_agent slow
│  └─ CancelTask (cancelled)
└─ CancelTask (cancelled)
""")
    assert render(of_session(spans, "refused")) == snapshot("""\
CancelTask (error)
GetTask (error)
CancelTask (error)
GetTask (error)
POST /{rest:path} (error)
""")


def test_a_push_without_traceparent_joins_the_task_that_it_is_about(spans):
    assert tree_of(spans, "pushed") == snapshot("""\
SendMessage
├─ SendMessage
│  └─ invoke_agent slow
└─ PushNotification
""")


def test_a_push_or_a_call_with_only_a_traceparent_gets_the_session_of_its_task(spans):
    assert tree_of(spans, "handed over") == snapshot("""\
execute_tool ask
├─ SendMessage
│  └─ SendMessage
│     └─ invoke_agent slow
├─ POST /{rest:path}
└─ CancelTask (cancelled)
""")
    assert {span.attributes.get(keys.USER) for span in of_session(spans, "handed over")} == {"ann"}


def test_a_poll_that_breaks_the_server_is_an_error_on_both_sides(spans):
    assert tree_of(spans, "broken") == snapshot("""\
SendMessage
├─ SendMessage
│  ├─ invoke_agent slow
│  └─ GetTask (error)
└─ GetTask (error)
""")


def test_resubscriptions_from_outside_join_their_task_whether_the_caller_is_traced_or_not(spans):
    assert tree_of(spans, "resumed") == snapshot("""\
SendMessage
├─ SendMessage
│  ├─ invoke_agent slow
│  ├─ SubscribeToTask
│  └─ SubscribeToTask
└─ SubscribeToTask
""")


def test_the_polls_of_a_task_that_was_not_sampled_start_no_trace(spans):
    assert [span.name for span in spans if span.attributes.get(keys.TASK) == "unsampled completed"] == []


@pytest.mark.parametrize("session", ["JSON-RPC at a path", "health"])
def test_the_path_does_not_hide_a_call(spans, session):
    assert tree_of(spans, session) == "SendMessage\n└─ SendMessage\n   └─ invoke_agent slow\n"
    hops = [span for span in of_session(spans, session) if span.name == "SendMessage"]
    assert [(span.attributes[keys.STATE], span.error) for span in hops] == [(states.WORKING, None)] * 2


def test_any_other_request_is_named_after_its_route(spans):
    assert tree_of(spans, "no call") == "POST /{rest:path}\n"


def test_a_proxy_that_replaces_the_parent_between_two_agents_leaves_one_whole_tree(spans):
    assert tree_of(spans, "platform") == snapshot("""\
execute_tool ask
├─ SendMessage
│  └─ SendMessage
│     └─ invoke_agent slow
└─ CancelTask (cancelled)
   └─ CancelTask (cancelled)
""")
    served = [span for span in of_session(spans, "platform") if span.kind == "server"]
    assert [[link.id for link in span.links] for span in served] == [["b" * 16], ["b" * 16]]


def test_an_agent_in_between_that_sends_a_message_of_its_own_stays_the_parent(spans):
    (served,) = [span for span in of_session(spans, "stock agent") if span.kind == "server"]
    assert served.parent_id == "b" * 16
