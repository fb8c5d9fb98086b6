"""LangChain's Bedrock model, set up like Strands' and made to hang up when it is cancelled."""

import asyncio
from collections.abc import AsyncIterator, Generator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, cast

from langchain_aws import ChatBedrockConverse
from langchain_core.outputs import ChatGenerationChunk

from onetree.agents.langchain_runtime.watched import WatchedChatModel
from onetree.agents.models import providers
from onetree.agents.models.endings import note_reason


def bedrock(model_id: str) -> ChatBedrockConverse:
    # Starting from Strands' model gives both runtimes the same credentials, region, model and limits.
    checked = providers.bedrock(model_id)
    model_id = checked.get_config()["model_id"]
    return _Bedrock(
        client=checked.client,
        model=model_id,
        # It refuses an ARN without a provider, and streams only from the models that it has heard of.
        provider="unknown" if model_id.startswith("arn:") else "",
        base_model=model_id,
        disable_streaming=False,
        max_tokens=checked.get_config().get("max_tokens"),
    )


class _StoppableBedrock(ChatBedrockConverse):
    """The stock one leaves a cancelled response open, so Bedrock goes on writing, and billing."""

    async def _astream(self, *args: Any, **options: Any) -> AsyncIterator[ChatGenerationChunk]:
        chunks = cast("Generator[ChatGenerationChunk]", self._stream(*args, **options))
        reader = ThreadPoolExecutor(1)
        context = copy_context()

        def read() -> ChatGenerationChunk | None:
            return context.run(lambda: next(chunks, None))

        try:
            while chunk := await asyncio.wrap_future(reader.submit(read)):
                reason = chunk.message.response_metadata.get("stopReason")
                if reason:
                    note_reason(reason)
                yield chunk
        finally:
            # The reader's one thread closes the stream after the read that is under way.
            reader.submit(chunks.close)
            reader.shutdown(wait=False)


class _Bedrock(WatchedChatModel, _StoppableBedrock):
    pass
