"""Half an emoji in a model's answer."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetree.agents.surrogates import mended, split_open_pair
from tests.harness.client import Caller, text_of
from tests.harness.client_1_0 import NewCaller


@pytest.mark.fast
@given(st.lists(st.text("a日\ud83d\ude00", max_size=3)))
def test_chunks_mended_one_by_one_are_the_whole_text_mended(chunks):
    sent = ""
    open_pair = ""
    for chunk in chunks:
        closed, open_pair = split_open_pair(open_pair + chunk)
        sent += mended(closed)
    assert (sent + mended(open_pair)).encode() == mended("".join(chunks)).encode()


@pytest.mark.parametrize("child", ["strands", "langchain"])
def test_the_answer_the_next_turn_and_the_list_survive_it(llm, child):
    url = getattr(llm, child).url
    context = f"half-{child}"
    chunks = json.dumps(["whole\ud83d", "\ude00half\ud83d"], separators=(",", ":"))
    task = Caller(url).send(f"say={chunks}", contextId=context)
    assert text_of(task) == "whole😀half\ufffd"
    assert Caller(url).send("hooks", contextId=context)["status"]["state"] == "completed"
    listed = NewCaller(url).call("ListTasks", {"contextId": context, "includeArtifacts": True})
    assert text_of(listed["tasks"][1]) == text_of(task)
