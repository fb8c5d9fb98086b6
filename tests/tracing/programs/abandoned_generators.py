"""Leaves generators that hold a session, in several ways."""

import asyncio

from traced_app import note

import onetree


async def answer(user):
    with onetree.session(user, user=user, raw=True):
        yield
        yield


def lines(user):
    with onetree.session(user, user=user):
        yield
        yield


async def main():
    with onetree.session("outer", user="outer"):
        for user in ("ada", "bob"):
            async for _ in answer(user):
                break
        await asyncio.sleep(0.01)
        note("after a break")
        assert not onetree.tracing.sessions.is_raw()
    async for _ in answer("ada"):
        break
    await asyncio.sleep(0.01)
    note("outside")
    with onetree.session("task", user="task"):
        outliving = asyncio.create_task(asyncio.to_thread(note, "in a task that outlives its block"))
    await outliving


asyncio.run(main())
next(forgotten := lines("ada"))
with onetree.session("bob", user="bob"):
    del forgotten
    note("while a forgotten generator is closed")
note("after that")
list(zip(lines("ada"), lines("bob"), strict=True))
note("after two took turns")
