"""Tasks and conversations say whose they are, so that they can be found by the user and the session."""

import sqlite3
from contextlib import closing

from tests.harness.client import Caller


def rows(world, query, *values):
    with closing(sqlite3.connect(world.home / "agents.db")) as db:
        return sorted(db.execute(query, values))


def test_the_rows_of_the_parent_and_the_child_have_the_user_and_the_session(llm):
    llm.ask("hooks", "--session", "labelled", "--user", "ada")
    query = "SELECT agent, user_id FROM {} WHERE session_id = 'labelled'"
    assert rows(llm, query.format("onetree_tasks")) == [("strands-expert", "ada")]
    assert rows(llm, query.format("onetree_conversations")) == [("parent", "ada"), ("strands-expert", "ada")]


def test_a_reply_that_names_no_user_leaves_the_label(llm):
    asking = Caller(llm.strands.url, traced=True, baggage="user.id=bob,session.id=asked").send("vague")
    Caller(llm.strands.url).send("hooks", taskId=asking["id"])
    assert rows(llm, "SELECT state, user_id FROM onetree_tasks WHERE id = ?", asking["id"]) == [
        ("completed", "bob")
    ]
    assert rows(llm, "SELECT user_id FROM onetree_conversations WHERE id = ?", asking["contextId"]) == [
        ("bob",)
    ]
