"""Asks the model of either runtime in this process, under settings of the test's choice."""

import asyncio
import secrets
from contextlib import contextmanager
from functools import cache

from langchain.agents import create_agent
from langchain_core.tools import tool as langchain_tool
from strands import Agent, tool

from onetree.agents.langchain_runtime import load_chat_model
from onetree.agents.models import explain, load_model, waiting
from onetree.agents.turn import showing_waits
from onetree.settings import load_settings

RUNTIMES = ("strands", "langchain")


def search_docs(query: str) -> str:
    """Search the documentation."""
    return "A passage."


class Trial:
    """Asks a plain agent of one runtime, which has nothing of ours but its model."""

    def __init__(self, runtime, models, monkeypatch):
        self._runtime, self._models, self._monkeypatch = runtime, models, monkeypatch
        self.notes = []

    def use(self, api, **env):
        for name, value in (self._models.env(api) | env).items():
            self._monkeypatch.setenv(name, str(value))
        load_settings.cache_clear()
        load_model.cache_clear()
        self._chat_model = cache(load_chat_model)
        return self

    def progress(self, update):
        self.notes.append(update.note)

    def ask(self, question, tools=False):
        """The answer, or why there is none."""
        self._question = f"{secrets.token_hex(4)} {question}"
        try:
            with showing_waits(self, "expert"):
                return asyncio.run(getattr(self, f"_{self._runtime}")(tools)).strip()
        except Exception as error:
            return explain(error)

    @property
    def requests(self):
        return self._models.about(self._question)

    async def _strands(self, tools):
        agent = Agent(model=load_model(), tools=[tool(search_docs)] * tools, callback_handler=None)
        return str(await agent.invoke_async(self._question))

    async def _langchain(self, tools):
        agent = create_agent(self._chat_model(), [langchain_tool(search_docs)] * tools)
        return (await agent.ainvoke({"messages": [self._question]}))["messages"][-1].text


@contextmanager
def trials(models, monkeypatch, folder):
    """A function that makes a `Trial` for a runtime."""
    monkeypatch.chdir(folder)  # The developer's .env must not be read.
    monkeypatch.setattr(waiting, "_FIRST_PAUSE", 0.01)
    yield lambda runtime: Trial(runtime, models, monkeypatch)
    load_settings.cache_clear()
    load_model.cache_clear()
