"""Makes a LangChain model report a long wait, and fail when its answer is cut short."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import agenerate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult, LLMResult

from onetree.agents.models.endings import BROKEN_OFF, Ending, cut_short
from onetree.agents.models.waiting import with_retries
from onetree.agents.surrogates import mended

_FAULT = "onetree_cut_short"
# `WatchedChatModel` limits the wait, repeats a call and judges its end. LangChain's timeout between chunks
# can also keep a cancelled call going.
LEFT_TO_WATCHED: dict[str, Any] = {
    "stream_chunk_timeout": None,
    "max_retries": 0,
    "require_finish_signal": False,
}


class WatchedChatModel(BaseChatModel):
    """Put it before a provider's class among the bases of a model. It watches the asynchronous calls.

    The last chunk only notes that the answer was cut short. The error comes once LangChain has ended the
    call, so that its span still gets the tokens that were billed.
    """

    async def _astream(
        self, messages: list[BaseMessage], *args: Any, **options: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        ending = Ending()
        messages = [message.model_copy(update=mended(dict(message))) for message in messages]
        call: Any = partial(super()._astream, messages, *args, **options)
        async with aclosing(with_retries(call, _is_output, ending)) as chunks:
            async for chunk in chunks:
                yield chunk
        if ending.fault == BROKEN_OFF:
            raise cut_short(BROKEN_OFF)
        if ending.fault:
            note = AIMessageChunk(content="", response_metadata={_FAULT: ending.fault})
            yield ChatGenerationChunk(message=note)

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, *_: Any, **options: Any
    ) -> ChatResult:
        return await agenerate_from_stream(self._astream(messages, stop, **options))

    async def agenerate(self, *args: Any, **options: Any) -> LLMResult:
        result = await super().agenerate(*args, **options)
        for first, *_ in result.generations:
            fault = first.message.response_metadata.get(_FAULT)  # type: ignore[union-attr]
            if fault:
                raise cut_short(fault)
        return result

    async def astream(self, *args: Any, **options: Any) -> AsyncIterator[AIMessageChunk]:
        fault = None
        async for chunk in super().astream(*args, **options):
            fault = fault or chunk.response_metadata.get(_FAULT)
            yield chunk
        if fault:
            raise cut_short(fault)


def _is_output(chunk: ChatGenerationChunk) -> bool:
    return bool(chunk.message.content or getattr(chunk.message, "tool_call_chunks", None))
