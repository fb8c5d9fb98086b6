"""The model that ONETREE_MODEL names, as a LangChain chat model."""

import asyncio
import json
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import SecretStr
from strands.types.tools import ToolSpec

from onetree.agents.langchain_runtime.history import to_stored
from onetree.agents.langchain_runtime.watched import LEFT_TO_WATCHED, WatchedChatModel
from onetree.agents.models.providers import (
    chosen_model,
    needs_responses_api,
    openai_key,
    output_limit,
    uses_responses_api,
)
from onetree.agents.models.wire import http_options
from onetree.agents.offline.plan import next_step, words_of


def load_chat_model() -> BaseChatModel:
    provider, model_id = chosen_model()
    if provider == "bedrock":
        from onetree.agents.langchain_runtime.bedrock import bedrock

        return bedrock(model_id)
    if provider == "anthropic":
        from onetree.agents.langchain_runtime.anthropic import anthropic

        return anthropic(model_id)
    if provider == "openai":
        return _openai(model_id)
    return OfflineChatModel()


def _openai(model_id: str) -> BaseChatModel:
    import langchain_openai
    from openai import DefaultAsyncHttpxClient

    class ChatOpenAI(WatchedChatModel, langchain_openai.ChatOpenAI):
        pass

    responses = uses_responses_api(model_id)
    return ChatOpenAI(
        model=model_id,
        api_key=SecretStr(openai_key()),
        max_completion_tokens=output_limit("openai", model_id),
        http_async_client=DefaultAsyncHttpxClient(**http_options()),
        stream_usage=True,  # With OPENAI_BASE_URL set, it would not ask for the token counts.
        use_responses_api=responses,
        # As under Strands, OpenAI keeps nothing. The model's reasoning then travels in the messages.
        store=False if responses else None,
        include=["reasoning.encrypted_content"] if responses and needs_responses_api(model_id) else None,
        **LEFT_TO_WATCHED,
    )


class OfflineChatModel(BaseChatModel):
    """The offline model's steps. It is no LLM, and reports no tokens."""

    model: str = "offline"

    @property
    def _llm_type(self) -> str:
        return self.model

    def bind_tools(
        self, tools: Sequence[dict[str, Any] | type | Callable[..., Any] | BaseTool], **_: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages: list[BaseMessage], *_: Any, **options: Any) -> ChatResult:
        return generate_from_stream(_chunks(messages, options.get("tools", ())))

    async def _astream(
        self, messages: list[BaseMessage], *_: Any, **options: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        for chunk in _chunks(messages, options.get("tools", ())):
            yield chunk
            # Like a network, this lets each word be sent before the next is made.
            await asyncio.sleep(0)


def _chunks(messages: list[BaseMessage], tools: Sequence[dict[str, Any]]) -> Iterator[ChatGenerationChunk]:
    specs = [
        ToolSpec(name=function["name"], description="", inputSchema={"json": function["parameters"]})
        for function in (tool["function"] for tool in tools)
    ]
    step = next_step(to_stored(messages), specs)
    if isinstance(step, str):
        for word in words_of(step):
            yield ChatGenerationChunk(message=AIMessageChunk(content=word))
    calls = [
        tool_call_chunk(name=call.name, args=json.dumps(call.arguments), id=uuid.uuid4().hex, index=index)
        for index, call in enumerate(() if isinstance(step, str) else step)
    ]
    yield ChatGenerationChunk(
        message=AIMessageChunk(content="", tool_call_chunks=calls),
        generation_info={"finish_reason": "tool_calls" if calls else "stop"},
    )
