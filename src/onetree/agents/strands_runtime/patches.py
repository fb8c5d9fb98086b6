"""The private parts of Strands' A2A executor that `StrandsService` uses."""

from collections.abc import Callable
from typing import Any, NamedTuple

from a2a.types import Part, TextPart
from strands import Agent
from strands.multiagent.a2a import A2AServer
from strands.types.agent import AgentInput

from onetree.tracing.patches.guard import Patch

EXECUTOR = Patch(
    "durable tasks and conversations behind A2AServer", "strands-agents", "strands.multiagent.a2a"
)


class StockParts(NamedTuple):
    create_agent: Callable[[str], Agent]
    to_prompt: Callable[[list[Part]], AgentInput]


def stock_parts(server: A2AServer) -> StockParts | None:
    """None if Strands has changed them. The stock executor must then do the work."""
    with EXECUTOR.guard():
        stock: Any = server.request_handler.agent_executor
        replies, blocks = stock._extract_interrupt_responses, stock._convert_a2a_parts_to_content_blocks
        found = StockParts(stock._agent_factory, lambda parts: replies(parts) or blocks(parts))
        found.to_prompt([Part(root=TextPart(text="This fails if the two methods take other arguments."))])
        return found
    return None
