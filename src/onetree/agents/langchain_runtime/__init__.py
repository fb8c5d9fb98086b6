"""Serves an agent made by LangChain's `create_agent`. Nothing else in onetree imports LangChain."""

from onetree.agents.langchain_runtime.docs import DocsTools
from onetree.agents.langchain_runtime.instrumentation import instrument_langchain
from onetree.agents.langchain_runtime.middleware import MIDDLEWARE
from onetree.agents.langchain_runtime.models import load_chat_model
from onetree.agents.langchain_runtime.service import Agent, LangChainService, ask_user

__all__ = [
    "MIDDLEWARE",
    "Agent",
    "DocsTools",
    "LangChainService",
    "ask_user",
    "instrument_langchain",
    "load_chat_model",
]
