"""Makes a Strands model report a long wait, and fail when its answer is cut short."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any

from opentelemetry import trace
from strands.telemetry import get_tracer
from strands.types.content import Messages
from strands.types.streaming import MetadataEvent, StreamEvent

from onetree.agents.models.endings import Ending, cut_short
from onetree.agents.models.waiting import with_retries
from onetree.agents.surrogates import mended


class WatchedModel:
    """Put it before a provider's class among the bases of a model."""

    async def stream(
        self, messages: Messages, *args: Any, **options: Any
    ) -> AsyncGenerator[StreamEvent, None]:
        ending = Ending()
        words = list[str]()
        stop = None
        counts = MetadataEvent()
        call = partial(super().stream, mended(messages), *args, **options)  # type: ignore[misc]
        async with aclosing(with_retries(call, _is_output, ending)) as events:
            async for event in events:
                if "contentBlockDelta" in event:
                    words.append(event["contentBlockDelta"]["delta"].get("text", ""))
                elif "messageStop" in event:
                    stop = event["messageStop"]["stopReason"]
                counts = event.get("metadata", counts)
                yield event
        if ending.fault is None and stop is None:  # Anthropic gave its reason, but not its end mark.
            yield {"messageStop": {"stopReason": "end_turn"}}
        if ending.fault is None or stop == "max_tokens":  # Strands raises its own error for that one.
            return
        if "usage" in counts and "agent" in (options.get("invocation_state") or ()):
            # The call was billed, and Strands would leave the tokens off the span of a call that raises.
            get_tracer().end_model_invoke_span(
                trace.get_current_span(),
                {"role": "assistant", "content": [{"text": "".join(words)}]},
                counts["usage"],
                counts.get("metrics") or {"latencyMs": 0},
                ending.fault,  # type: ignore[arg-type]
            )
        raise cut_short(ending.fault)


def _is_output(event: StreamEvent) -> bool:
    return "contentBlockDelta" in event
