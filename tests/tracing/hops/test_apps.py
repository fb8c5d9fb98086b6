"""`instrument_app` on requests that are no A2A calls."""

from importlib.util import find_spec
from pathlib import Path

import pytest
from inline_snapshot import snapshot

from onetree.testing import assert_one_tree, render
from onetree.tracing import keys
from tests.harness.collector import Collector
from tests.harness.processes import World

pytestmark = pytest.mark.library

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(scope="module")
def spans(tmp_path_factory):
    with Collector() as collector, World(tmp_path_factory.mktemp("apps"), **collector.env) as world:
        done = world.python(PROGRAMS / "web_apps.py")
    assert done.returncode == 0, done.stderr
    return collector.spans()


def tree_of(spans, session):
    (trace_id,) = {span.trace_id for span in spans if span.attributes.get(keys.SESSION) == session}
    found = [span for span in spans if span.trace_id == trace_id]
    assert_one_tree(found)
    return render(found)


@pytest.mark.parametrize("app", ["plain", "stock", "wsgi", *(["fastapi"] if find_spec("fastapi") else [])])
def test_each_question_on_a_websocket_is_a_trace_of_its_own(spans, app):
    assert [tree_of(spans, f"{app} {number}") for number in (1, 2)] == ["invoke_agent chat\n"] * 2
    assert [span.name for span in spans if "/chat" in span.name] == []
    is_off = {span.session: "onetree.content_off" in span.attributes for span in spans}
    assert (is_off[f"{app} 1"], is_off[f"{app} 2"]) == (True, False)


def test_a_wsgi_request_lasts_as_long_as_its_response_and_keeps_its_own_session(spans):
    assert tree_of(spans, "whole") == snapshot("""\
GET
└─ invoke_agent web
   └─ chat
""")
    assert tree_of(spans, "broken") == snapshot("""\
GET (error)
└─ invoke_agent web (error)
   └─ chat
""")
    assert tree_of(spans, "left") == snapshot("""\
GET
└─ invoke_agent web
""")


def test_a_request_is_named_after_its_route_in_an_included_router(spans):
    pytest.importorskip("fastapi")
    assert tree_of(spans, "order") == "GET /orders/{number}\n"
