"""As a decorator, `session` holds for all of a call, and for nothing else."""

import asyncio
import inspect
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from enum import Enum

import pytest
from opentelemetry.sdk.trace import TracerProvider

from onetree import session
from onetree.errors import UsageProblem
from onetree.tracing import sessions
from onetree.tracing.host import generators

pytestmark = [pytest.mark.fast, pytest.mark.library]

tracer = TracerProvider(shutdown_on_exit=False).get_tracer("app")


def user():
    return sessions.current().get("user.id")


def test_each_call_of_a_function_is_a_session():
    @session(user="ada")
    def plain():
        return sessions.current()["session.id"]

    @session(user="ada")
    async def waiting():
        await asyncio.sleep(0)
        return user()

    assert plain() != plain()
    assert (asyncio.run(waiting()), user()) == ("ada", None)
    assert inspect.iscoroutinefunction(waiting)


@pytest.mark.parametrize("given", [0, 12345, uuid.UUID(int=7)])
def test_ids_may_be_given_as_a_database_has_them(given):
    with session(given, user=given, tags=[given, "b"]) as session_id:
        entries = sessions.current()
    assert (session_id, entries["session.id"], entries["user.id"]) == (str(given),) * 3
    assert entries[sessions.TAGS] == f"{given},b"


def test_a_member_of_an_enum_counts_by_its_value():
    gold = Enum("Tier", {"GOLD": "gold"}, type=str).GOLD
    with session(gold, user=gold, tags=[gold]):
        assert list(sessions.current().values()) == ["gold"] * 3
    with session(tags=gold):
        assert sessions.current()[sessions.TAGS] == "gold"


@pytest.mark.parametrize("given", [False, {"email": "a@example.com"}, user])
def test_anything_else_is_refused_as_is_a_decorator_without_its_brackets(given):
    for arguments in ({"session_id": given}, {"user": given}, {"tags": [given]}):
        with pytest.raises(UsageProblem, match=type(given).__name__):
            session(**arguments)


def test_a_generator_keeps_its_session_from_thread_to_thread_and_from_its_consumer(caplog):
    @session(user="ada")
    def echo():
        with tracer.start_as_current_span("held"):
            try:
                yield (yield user())
            except KeyError:
                yield user()
        return "done"

    items = echo()
    assert (inspect.isgeneratorfunction(echo), next(items), user()) == (True, "ada", None)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(items.send, "sent").result() == "sent"
    assert Context().run(items.throw, KeyError()) == "ada"
    with pytest.raises(StopIteration, match="done"):
        next(items)
    assert caplog.text == ""


@pytest.mark.parametrize("ending", ["break", "timeout", "the loop ends", "last item"])
def test_an_async_generator_is_cleaned_up_once_and_in_its_own_session(ending, caplog):
    seen, kept = [], []

    @session(user="ada")
    async def answer():
        with tracer.start_as_current_span("held"):
            try:
                yield user()
                await asyncio.sleep(60 if ending == "timeout" else 0)
            finally:
                await asyncio.sleep(0)
                seen.append(user())

    async def main():
        kept.append(answer())
        seen.extend([await anext(kept[0]), user()])
        if ending == "break":
            kept.clear()
            await asyncio.sleep(0.01)
        elif ending != "the loop ends":
            with pytest.raises(TimeoutError if ending == "timeout" else StopAsyncIteration):
                await asyncio.wait_for(anext(kept[0]), 0.01 if ending == "timeout" else 30)

    asyncio.run(main())
    assert (seen, caplog.text) == (["ada", None, "ada"], "")


def test_only_an_early_exit_is_excused_from_the_log(caplog):
    def held():
        with tracer.start_as_current_span("held"):
            yield

    generators.excuse_early_exits()
    left, finished = held(), held()
    for items in (left, finished):
        Context().run(next, items)
    left.close()
    assert caplog.text == ""
    list(finished)
    assert "Failed to detach context" in caplog.text
