"""Gives a stock `A2AServer` the service's request handler."""

from collections.abc import Callable
from importlib.metadata import version

from a2a.types import DataPart, Part, TextPart
from a2a.utils import get_message_text
from a2a.utils.errors import ServerError
from strands.multiagent.a2a import A2AServer

from onetree.agents.serving.address import Address
from onetree.agents.serving.executor import Job
from onetree.agents.serving.service import Service
from onetree.agents.strands_runtime.patches import stock_parts
from onetree.agents.strands_runtime.turn import WrongReply, take_turn
from onetree.tracing.hops.wire import text_of


class StrandsService(Service):
    """The stock executor caches an agent per conversation, so a replica misses turns served elsewhere."""

    def __init__(
        self, server: A2AServer, address: Address, *, on_exit: Callable[[], None] | None = None
    ) -> None:
        self._stock = stock_parts(server)
        modes = ["text/plain"]
        card = server.public_agent_card.model_copy(
            update={
                "version": version("onetree"),
                "default_input_modes": modes,
                "default_output_modes": modes,
            }
        )
        super().__init__(card, self._work, address, on_exit=on_exit)
        if self._stock:
            server.request_handler = self.handler

    async def _work(self, job: Job) -> list[Part] | None:
        assert self._stock
        agent = self._stock.create_agent(job.context_id)
        said = get_message_text(job.message) or text_of(job.message.model_dump(), "\n")
        try:
            prompt = self._stock.to_prompt(job.message.parts)
            outcome = await take_turn(agent, job.conversation, prompt, said, job.answer, job.task_id)
        except (ServerError, WrongReply) as error:  # After a malformed reply, the task asks again.
            return [Part(root=TextPart(text=str(error)))]
        if not outcome.interrupts:
            return None
        # The question goes out as text for any client, and as data for one that knows Strands.
        return [
            Part(root=TextPart(text=outcome.text)),
            Part(root=DataPart(data={"interrupts": outcome.interrupts})),
        ]
