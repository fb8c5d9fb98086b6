"""Tasks and conversations say whose they are, so that they can be found by the user and the session."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from onetree.agents.storage import conversations, erasure, labels
from onetree.agents.storage.database import Database
from onetree.export.erasure import Subject
from onetree.settings import Settings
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


@pytest.mark.fast
def test_forgetting_a_user_leaves_a_turn_that_names_nobody(tmp_path, monkeypatch):
    address = f"sqlite:///{tmp_path}/agents.db"
    ann = Subject("user", ("ann",))

    async def scenario():
        database = Database(Settings(database_url=address))
        async with database.opened():
            conversation = conversations.Conversation(database, agent="a", owner="", id="c")
            stored = {"strands": {"data": {"messages": []}}}
            for user, text in ((None, "Liquorice"), ("ann", "Marzipan")):
                for module in (labels, conversations):
                    monkeypatch.setattr(module, "current_labels", (labels.NOBODY | {"user_id": user}).copy)
                stored["strands"]["data"]["messages"].append({"role": "user", "content": [{"text": text}]})
                await conversation.save(stored)
            assert await erasure.count_rows(address, ann) == erasure.Counts(turns=1, mixed=1)
            await erasure.delete_rows(address, ann)
            assert await erasure.count_rows(address, ann) == erasure.Counts(unlabelled=1)
            return await conversation.load()

    (left,) = asyncio.run(scenario())["strands"]["data"]["messages"]
    assert left["content"] == [{"text": "Liquorice"}]
