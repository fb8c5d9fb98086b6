"""Gives a stock `A2AServer` the service's request handler."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from a2a.types import DataPart, Part, TextPart
from a2a.utils import get_message_text
from a2a.utils.errors import ServerError
from starlette.types import ASGIApp
from strands.multiagent.a2a import A2AServer

from onetree.agents.serving.address import Address
from onetree.agents.serving.executor import Job
from onetree.agents.serving.service import Service
from onetree.agents.serving.strands_server import checked_arguments, prompt_reader, request_handlers_in
from onetree.agents.strands_turn import WrongReply, take_turn
from onetree.errors import UsageProblem
from onetree.tracing.a2a_wire import text_of


class StrandsService(Service):
    """The stock executor caches an agent per conversation, so a replica misses turns served elsewhere."""

    def __init__(
        self, server: A2AServer, address: Address, *, on_exit: Callable[[], None] | None = None
    ) -> None:
        given = checked_arguments(server, address)
        self._create_agent = given["agent_factory"]
        self._to_prompt = prompt_reader(server)

        card = server.public_agent_card
        card.version = given.get("version", "0.1.0")
        card.default_input_modes = ["text/plain"]
        card.default_output_modes = ["text/plain"]
        if "http_url" in given or server.agent_card_url != server.http_url:
            if address.public_url and address.url(card.name).rstrip("/") != card.url.rstrip("/"):
                raise UsageProblem(
                    f"The A2AServer names the address {card.url}, and the deployment names "
                    f"{address.url(card.name)}. Remove its http_url, or ONETREE_PUBLIC_URL."
                )
            address = replace(address, public_url=card.url.rstrip("/"))
        super().__init__(card, self._work, address, on_exit=on_exit, queue_manager=given.get("queue_manager"))

        server.request_handler = self.handler
        # `guard` takes a request with the card's path or without it, so the app itself is at the root.
        server.mount_path = ""

    def guard(self, app: ASGIApp, origins: Sequence[str] = ()) -> ASGIApp:
        if set(request_handlers_in(app)) != {self.handler}:
            raise UsageProblem(
                "This app may have Strands' own request handler, under which one caller can read another's "
                "tasks. Make the StrandsService first, and give guard() what server.to_fastapi_app() returns."
            )
        return super().guard(app, origins)

    async def _work(self, job: Job) -> list[Part] | None:
        agent = self._create_agent(job.context_id)
        said = get_message_text(job.message) or text_of(job.message.model_dump(), "\n")
        try:
            prompt = self._to_prompt(job.message.parts)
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
