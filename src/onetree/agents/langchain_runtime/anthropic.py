"""Anthropic's models, and the servers that are compatible with them, under LangChain."""

from typing import Any

import langchain_anthropic
from anthropic import DefaultAsyncHttpxClient
from langchain_core.language_models import BaseChatModel

from onetree.agents.langchain_runtime.watched import LEFT_TO_WATCHED, WatchedChatModel
from onetree.agents.models.providers import output_limit
from onetree.agents.models.wire import http_options

_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class ChatAnthropic(WatchedChatModel, langchain_anthropic.ChatAnthropic):
    def _make_message_chunk_from_anthropic_event(
        self, event: Any, *, block_start_event: Any = None, **options: Any
    ) -> tuple[Any, Any]:
        """LangChain reads token counts only in `message_delta`, where those of the input are optional.

        So they are filled in from `message_start`. LangChain hands the second value of the result back with
        the stream's next event, and the first counts travel in it.
        """
        first_usage, block = block_start_event or (None, None)
        if event.type == "message_start":
            first_usage = event.message.usage
        elif event.type == "message_delta" and event.usage and first_usage:
            for name in _INPUT_COUNTS:
                if getattr(event.usage, name) is None:
                    setattr(event.usage, name, getattr(first_usage, name))
        chunk, block = super()._make_message_chunk_from_anthropic_event(
            event, block_start_event=block, **options
        )
        return chunk, (first_usage, block)


def anthropic(model_id: str) -> BaseChatModel:
    return ChatAnthropic(  # type: ignore[call-arg]
        model=model_id,
        max_tokens=output_limit("anthropic", model_id),
        http_async_client=DefaultAsyncHttpxClient(**http_options()),
        **LEFT_TO_WATCHED,
    )
