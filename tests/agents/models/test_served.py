"""What a served agent's caller and its trace see of the model."""

import pytest

from onetree.analysis.tree import Tree
from onetree.testing import assert_one_tree
from tests.harness.client import Caller, text_of, words
from tests.harness.langfuse import Langfuse
from tests.harness.models import TOKENS_PER_CALL
from tests.harness.processes import World

pytestmark = pytest.mark.slow

RUNTIMES = {"strands": ("strands",), "langchain": ("langchain", "--runtime", "langchain")}


@pytest.fixture(scope="module", params=RUNTIMES)
def served(request, tmp_path_factory, indexes, models):
    folder = tmp_path_factory.mktemp("responses")
    with (
        Langfuse() as langfuse,
        World(folder, indexes, **langfuse.env, **models.env("responses"), ONETREE_MODEL_TIMEOUT=3) as world,
    ):
        world.langfuse, world.child = langfuse, world.serve("child", *RUNTIMES[request.param]).ready()
        yield world


def test_two_turns_through_the_responses_api_are_two_trees(served, models):
    first = f"first-{served.child.port}"
    for question in (first, "second"):
        answer = served.ask(question, "--session", "s", ONETREE_AGENT_URLS=served.child.url)
        spans = served.langfuse.trace(answer["trace_id"], 18)
        assert_one_tree(spans)
        assert (answer["answer"], Tree(spans).tokens) == (words(5).strip(), 5 * TOKENS_PER_CALL)
    asked = [request for request in models.about(first) if "search_docs" in request.turn.tools]
    assert (asked[-1].route, asked[-1].turn.questions) == ("/v1/responses", [first, "second"])


def test_an_answer_that_is_cut_short_fails_and_keeps_its_tokens_and_words(served):
    caller = Caller(served.child.url, traced=True)
    task = caller.send("hooks stop=content_filter")
    assert (task["status"]["state"], "content filter" in str(task["status"])) == ("failed", True)
    spans = served.langfuse.trace(caller.trace_id, 6)
    assert Tree(spans).tokens == 2 * TOKENS_PER_CALL
    assert any("w3 w4" in str(span.attributes) for span in spans if " chat" in span.name)


def test_a_wait_reaches_the_caller_as_progress(served):
    task = Caller(served.child.url).send(f"throttled-{served.child.port} busy=1")
    assert text_of(task) == words(5)
    assert "waiting for the model, which is throttled" in str(task["history"])


def test_a_hung_model_fails_the_parent_with_the_remedy(served):
    answer = served.ask("hooks delay=30", code=1, ONETREE_AGENT_URLS=served.child.url)
    assert "sent nothing for 3 s" in answer["stderr"]
