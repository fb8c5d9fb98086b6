"""a2a-sdk invents a `contextId` that reaches the wire only after the agent has started."""

from collections.abc import Callable
from typing import Any

from onetree.tracing import sessions
from onetree.tracing.patches.guard import Patch

CONTEXT_IDS = Patch(
    "the contextId as the session of a caller who sends none", "a2a-sdk", "a2a.server.agent_execution.context"
)


def learn_context_ids() -> None:
    """Take the `contextId` as the session as soon as the SDK has it."""

    def adopt(init: Callable[..., None], request: Any, args: Any, kwargs: Any) -> None:
        init(*args, **kwargs)
        with CONTEXT_IDS.guard():
            sessions.adopt(request.context_id, sessions.fallback())

    CONTEXT_IDS.wrap("RequestContext.__init__", adopt)
