"""Serves the page, and passes its A2A calls on unchanged, so that it and both agents have one origin."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import httpx
from a2a.types import AgentSkill
from fastapi import FastAPI
from opentelemetry import propagate
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from agent_app import card_for
from onetree.agents.serving import Address, Service
from onetree.agents.serving.executor import Job
from onetree.errors import UsageProblem
from onetree.settings import Settings, load_settings
from onetree.tracing import sessions
from timeouts import shorten_default_timeouts
from turns import Turns

NAME = "voice-page"
PORT = 9010

_FILES = {f"/{path.name}".removesuffix("index.html"): path for path in Path(__file__).parent.glob("page/*")}
_POLICY = "default-src 'self'; img-src blob: data:; form-action 'none'; frame-ancestors 'none'"
_PASSED_ON = ("authorization", "accept", "content-type")
_PASSED_BACK = ("content-type", "cache-control", "x-accel-buffering", "www-authenticate")
_IS_DOWN = (
    "The {agent} agent is not running. `make run-voice` starts it again, so send again in a few seconds. "
    "If you started it by hand, start it at its address in ONETREE_AGENT_URLS."
)
_HANGS = (
    "The {agent} agent gave no answer within {seconds:g} s. "
    "Restart the example, or raise ONETREE_AGENT_TIMEOUT if it is only slow."
)


class PageService(Service):
    """No agent: it serves neither a card nor tasks, but uses a service's gate and clean exit."""

    def __init__(self, settings: Settings, address: Address) -> None:
        skill = AgentSkill(id="page", name=NAME, description="", tags=[])
        super().__init__(card_for(NAME, skill, address), _no_work, address)
        self.turns = Turns(settings)
        self._agents = dict(zip(("comment", "speech"), settings.agent_urls, strict=True))
        self._http = httpx.AsyncClient(timeout=httpx.Timeout(settings.agent_timeout), trust_env=False)

    async def relay(self, agent: Literal["comment", "speech"], request: Request) -> Response:
        """httpx makes the client's span of the hop, under the `traceparent` that the page sent."""
        headers = [(name, value) for name, value in request.headers.raw if name.decode() in _PASSED_ON]
        url = self._agents[agent]
        call = self._http.build_request("POST", f"{url}/", content=await request.body(), headers=headers)
        try:
            with sessions.attached(propagate.extract(request.headers)):
                reply = await self._http.send(call, stream=True)
        except httpx.ReadTimeout:
            return JSONResponse({"error": _HANGS.format(agent=agent, seconds=self._http.timeout.read)}, 504)
        except httpx.HTTPError:
            return JSONResponse({"error": _IS_DOWN.format(agent=agent)}, 502)

        async def body() -> AsyncIterator[bytes]:
            try:
                # After a broken stream, the page sees that it ended before the task did.
                with suppress(httpx.HTTPError):
                    async for data in reply.aiter_bytes():
                        yield data
            finally:
                await asyncio.shield(reply.aclose())

        passed = {name: reply.headers[name] for name in _PASSED_BACK if name in reply.headers}
        return StreamingResponse(body(), reply.status_code, passed)

    async def drain(self) -> None:
        self.turns.stop_all()


def create_app(address: Address) -> Starlette:
    from telemetry import setup_telemetry  # `onetree child` has put it on the path by now

    shorten_default_timeouts()
    settings = load_settings()
    if "agent_urls" not in settings.model_fields_set or len(settings.agent_urls) != 2:
        raise UsageProblem(
            "Set ONETREE_AGENT_URLS to the comment agent and then the speech agent, or use `make run-voice`."
        )
    setup_telemetry(NAME, role="parent")
    service = PageService(settings, address)
    # FastAPI's own tracing is off, because `Turns` makes each turn's one root.
    api = FastAPI(openapi_url=None, telemetry={"tracing": False})
    api.include_router(service.turns.router)
    api.post("/agents/{agent}")(service.relay)
    gate = service.guard(api)
    # The files hold no secret, and a browser cannot send a token for them.
    routes = [Route(path, _file) for path in _FILES]
    routes += [Route(path, gate) for path in ("/ping", "/turns", "/turns/{id}", "/agents/{name}")]
    return Starlette(routes=routes, lifespan=service.lifespan)


async def _no_work(job: Job) -> None:
    raise AssertionError("No route leads to the task handler.")


async def _file(request: Request) -> Response:
    headers = {"content-security-policy": _POLICY, "cache-control": "no-cache"}
    return FileResponse(_FILES[request.scope["path"]], headers=headers)


if __name__ == "__main__":
    from onetree.cli import main

    main(["child", __file__, *sys.argv[1:]])
