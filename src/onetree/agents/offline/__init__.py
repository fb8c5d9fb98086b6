"""The default model. It is no LLM: it needs no key and no download, and it reports no tokens."""

import asyncio
import json
import uuid
from collections.abc import AsyncIterator
from typing import Any, NoReturn

from strands.models import Model
from strands.types.content import Messages
from strands.types.streaming import StreamEvent
from strands.types.tools import ToolSpec

from onetree.agents.offline.plan import next_step, words_of


class OfflineModel(Model):
    def __init__(self) -> None:
        self.config: dict[str, Any] = {"model_id": "offline", "context_window_limit": 1_000_000}

    def get_config(self) -> dict[str, Any]:
        return self.config

    def update_config(self, **model_config: Any) -> None:
        self.config.update(model_config)

    def structured_output(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("The offline model gives no structured output. Set ONETREE_MODEL.")

    async def stream(
        self, messages: Messages, tool_specs: list[ToolSpec] | None = None, *args: Any, **kwargs: Any
    ) -> AsyncIterator[StreamEvent]:
        step = next_step(messages, tool_specs or [])
        yield {"messageStart": {"role": "assistant"}}
        if isinstance(step, str):
            for word in words_of(step):
                yield {"contentBlockDelta": {"delta": {"text": word}}}
                # Like a network, this lets each word be sent before the next is made.
                await asyncio.sleep(0)
            yield {"contentBlockStop": {}}
        else:
            for call in step:
                yield {
                    "contentBlockStart": {
                        "start": {"toolUse": {"name": call.name, "toolUseId": uuid.uuid4().hex}}
                    }
                }
                yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(call.arguments)}}}}
                yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn" if isinstance(step, str) else "tool_use"}}
        # Strands notes the time to the first word only when it gets a metadata event.
        yield {"metadata": {}}
