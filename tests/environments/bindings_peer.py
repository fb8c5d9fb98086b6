"""A server and a client on a2a-sdk 0.3 or 1.x, on all three bindings: `serve PORT GRPC_PORT` or `call URL`.

`EXTRAS` may name `lines` (onetree's three), `plugin` (the SDK's own tracing) and `stock` (gRPC's instrumentors).
"""

import asyncio
import json
import os
import sys
from contextlib import nullcontext
from importlib import import_module, metadata

import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.tasks import TaskUpdater
from grpc.aio import insecure_channel, server  # By name and before setup(), as programs do.
from opentelemetry import trace

import onetree

EXTRAS = os.environ.get("EXTRAS", "").split()
sdk = import_module("bindings_sdk03" if metadata.version("a2a-sdk").startswith("0.") else "bindings_sdk1")
tracer = trace.get_tracer("peer")


class Echo(AgentExecutor):
    async def execute(self, request, event_queue):
        question = request.get_user_input()
        await event_queue.enqueue_event(sdk.new_task(request.message))
        updater = TaskUpdater(event_queue, request.task_id, request.context_id)
        with tracer.start_as_current_span("invoke_agent echo"):
            await updater.start_work()
        if question == "fail":
            return await updater.failed(updater.new_agent_message([sdk.text("No luck.")]))
        await updater.add_artifact([sdk.text("You said: ")], artifact_id="a")
        if question == "wait":
            await asyncio.sleep(600)
        await updater.add_artifact([sdk.text(question), *sdk.ATTACHED], artifact_id="a", append=True)
        await updater.complete()

    async def cancel(self, request, event_queue):
        await TaskUpdater(event_queue, request.task_id, request.context_id).cancel()


async def serve(port, grpc_port):
    rpc = server(interceptors=stock_interceptors("server"))
    app = sdk.serve(Echo(), f"http://127.0.0.1:{port}", rpc, f"127.0.0.1:{grpc_port}")
    rpc.add_insecure_port(f"127.0.0.1:{grpc_port}")
    await rpc.start()
    app = onetree.instrument_app(app) if "lines" in EXTRAS else app
    await uvicorn.Server(uvicorn.Config(app, port=int(port), log_level="warning")).serve()


async def call(url):
    """Each scenario is one trace. Prints what each of them returned or raised."""

    def channel(target):
        return insecure_channel(target, interceptors=stock_interceptors("client"))

    told = {}
    for binding in ("JSONRPC", "HTTP+JSON", "GRPC"):
        for scenario in (send, stream, fail, fail_unstreamed, missing, cancel, leave):
            name = f"{binding} {scenario.__name__}"
            agent = await sdk.Agent.connect(url, binding, channel, scenario in (stream, fail, leave))
            session = onetree.session("chat-1") if "lines" in EXTRAS else nullcontext()
            with session, tracer.start_as_current_span(name):
                try:
                    told[name] = await scenario(agent)
                except Exception as error:
                    told[name] = type(error).__name__
            await asyncio.sleep(0.05)  # asyncio closes the generators of a stream that was left.
            await agent.client.close()
    print(json.dumps(told))


async def send(agent):
    ids = [task_id async for task_id in agent.send("Hello")]
    return await agent.get(ids[0])


async def stream(agent):
    return len([task_id async for task_id in agent.send("Hello")])


async def fail(agent):
    return len([task_id async for task_id in agent.send("fail")])


async def fail_unstreamed(agent):
    return await fail(agent)


async def missing(agent):
    return await agent.get("nothing")


async def cancel(agent):
    ids = [task_id async for task_id in agent.send("wait", wait=False)]
    return await agent.cancel(ids[0])


async def leave(agent):
    events = agent.send("wait")
    for _ in range(3):
        await anext(events)
    await events.aclose()


def stock_interceptors(side):
    if "stock" not in EXTRAS:
        return None
    from opentelemetry.instrumentation import grpc

    return [grpc.aio_server_interceptor()] if side == "server" else grpc.aio_client_interceptors()


if __name__ == "__main__":
    if "lines" in EXTRAS:
        onetree.setup("echo" if sys.argv[1] == "serve" else "caller")
    if "plugin" in EXTRAS:
        sdk.switch_on_plugin()
    asyncio.run({"serve": serve, "call": call}[sys.argv[1]](*sys.argv[2:]))
