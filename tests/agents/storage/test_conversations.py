"""Two replicas' views of one conversation."""

import asyncio

import pytest
from sqlalchemy import delete

from onetree.agents.storage import database as database_module
from onetree.agents.storage.conversations import Conflict, Conversation
from onetree.agents.storage.database import Database
from onetree.agents.storage.tables import ConversationRow
from onetree.settings import Settings


def run(scenario, tmp_path):
    async def main():
        database = Database(Settings(database_url=f"sqlite:///{tmp_path}/agents.db"))
        async with database.opened():
            await scenario(database, *(Conversation(database, agent="a", owner="", id="c") for _ in range(2)))

    asyncio.run(main())


def test_of_two_turns_at_once_the_later_is_refused(tmp_path):
    async def scenario(_, first, second):
        for turn in ("the conversation's first", "a later one"):
            await first.load()
            await second.load()
            await first.save({"turn": "saved twice"})
            await first.save({"turn": turn})
            with pytest.raises(Conflict):
                await second.save({"turn": "refused"})
            assert await second.load() == {"turn": turn}

    run(scenario, tmp_path)


def test_a_turn_does_not_bring_back_a_conversation_that_was_deleted(tmp_path):
    async def scenario(database, first, second):
        await first.save({"turn": 1})
        await second.load()
        await database.execute(delete(ConversationRow))
        with pytest.raises(Conflict):
            await second.save({"turn": 2})
        assert await first.load() == {}

    run(scenario, tmp_path)


def test_a_write_whose_answer_is_lost_is_no_conflict_and_one_that_fails_is_made_later(tmp_path, monkeypatch):
    execute = database_module._execute
    losses = []

    async def lossy(*statement):
        loss = losses.pop() if losses else None
        if loss != "statement":
            rows = await execute(*statement)
        if loss:
            raise ConnectionResetError
        return rows

    async def scenario(_, first, second):
        for turn, lost in enumerate([["answer"], ["answer"], ["statement"] * 3]):
            await first.load()
            losses.extend(lost)
            await first.save({"turn": turn})
            await first.write_unsaved()
            assert await second.load() == {"turn": turn}

    monkeypatch.setattr(database_module, "_execute", lossy)
    monkeypatch.setattr(database_module, "_RETRY_DELAYS", (0, 0))
    run(scenario, tmp_path)
