"""What `StrandsService` needs to know of an `A2AServer`. Where it cannot be sure, it refuses to start."""

from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any
from weakref import WeakKeyDictionary

from a2a.server.apps import JSONRPCApplication
from a2a.types import Part, TextPart
from strands.multiagent.a2a import A2AServer
from strands.types.agent import AgentInput
from wrapt import wrap_function_wrapper

from onetree.agents.serving.address import Address
from onetree.errors import Problem, UsageProblem

_TAKE_EFFECT = ("agent_factory", "version", "skills", "http_url", "serve_at_root", "queue_manager")
_WEBHOOKS = "onetree stores and sends webhooks itself, and only to ONETREE_WEBHOOK_HOSTS. Leave it out."
_REFUSED = {
    "agent": "all callers would share that one agent. Pass agent_factory instead.",
    "task_store": (
        "a stock store ignores who the caller is, so one caller could read another's tasks. "
        "Leave it out, and choose the database with ONETREE_DATABASE_URL."
    ),
    "push_config_store": _WEBHOOKS,
    "push_sender": _WEBHOOKS,
    "max_contexts": "no agent stays in memory between turns, so there is nothing to limit. Leave it out.",
    "host": "the command chooses where to listen. Pass --host to it, or leave this out.",
    "port": "the command chooses where to listen. Pass --port to it, or set PORT in the agent's file.",
    "enable_a2a_compliant_streaming": "answers are always streamed as artifacts. Pass True, or leave it out.",
}

_arguments = WeakKeyDictionary[A2AServer, dict[str, Any]]()


def _record_arguments(init: Callable[..., None], server: A2AServer, args: Any, kwargs: Any) -> None:
    """Afterwards a server cannot tell what it was given: its default task store is a stock one too."""
    init(*args, **kwargs)
    given = {"agent": args[0] if args else None, **kwargs}
    _arguments[server] = {name: value for name, value in given.items() if value is not None}


wrap_function_wrapper(A2AServer, "__init__", _record_arguments)


def checked_arguments(server: A2AServer, address: Address) -> dict[str, Any]:
    """What was given to the server. Raises `UsageProblem` for an argument that would have no effect."""
    if server not in _arguments:
        raise UsageProblem(
            "Import StrandsService before you make the A2AServer, so that it sees its arguments."
        )
    true_already = {"host": address.host, "port": address.port, "enable_a2a_compliant_streaming": True}
    for name, value in _arguments[server].items():
        if name in _TAKE_EFFECT or true_already.get(name) == value:
            continue
        reason = _REFUSED.get(name, "onetree does not know that argument. Leave it out.")
        raise UsageProblem(f"StrandsService cannot use A2AServer({name}=…): {reason}")
    return _arguments[server]


def prompt_reader(server: A2AServer) -> Callable[[list[Part]], AgentInput]:
    """Strands' own way from a message's parts to a prompt. It has no public name."""
    try:
        executor: Any = server.request_handler.agent_executor
        replies = executor._extract_interrupt_responses
        blocks = executor._convert_a2a_parts_to_content_blocks
        trial = [Part(root=TextPart(text="A trial."))]
        if replies(trial) or blocks(trial) != [{"text": "A trial."}]:
            raise TypeError("its executor reads a message in another way")
    except Exception as error:
        raise Problem(
            f"strands-agents {version('strands-agents')} is not as onetree expects ({error}), so the agent "
            "is not served. Upgrade onetree, or use another version of strands-agents."
        ) from error
    return lambda parts: replies(parts) or blocks(parts)


def request_handlers_in(app: Any) -> Iterator[object]:
    """The request handlers of a2a-sdk in an app, also behind middleware and in mounted apps."""
    if hasattr(app, "app") and not hasattr(app, "routes"):
        yield from request_handlers_in(app.app)
    for route in getattr(app, "routes", ()):
        yield from request_handlers_in(route)
        endpoint = getattr(route, "endpoint", None)
        a2a_app = getattr(endpoint, "__self__", None)
        if isinstance(a2a_app, JSONRPCApplication):
            yield a2a_app.handler.request_handler
