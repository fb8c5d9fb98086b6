"""fasta2a, the A2A server of Pydantic AI, hands its worker the request's span but not its baggage."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from opentelemetry import context, trace

from onetree.tracing.host.patch import Patch, first_argument

SENDING = Patch("remembering the session of a task for fasta2a's worker", "fasta2a", "fasta2a.broker")
WORKING = Patch("the caller's session in fasta2a's worker", "fasta2a", "fasta2a.worker")

_REQUEST = "_onetree_request"


def carry_context(on_context_id: Callable[[object], None]) -> None:
    """The request's context waits on its span, which is all that the broker passes on."""

    def send(stock: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        with SENDING:
            on_context_id(first_argument(args, kwargs, "params").get("context_id"))
            span = trace.get_current_span()
            if span is not trace.INVALID_SPAN:
                # Without the span, since a span that refers to itself would wait for the garbage collector.
                vars(span)[_REQUEST] = trace.set_span_in_context(trace.INVALID_SPAN, context.get_current())
        return stock(*args, **kwargs)

    async def work(stock: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        with ExitStack() as working:
            with WORKING:
                span = first_argument(args, kwargs, "task_operation")["_current_span"]
                request = getattr(span, _REQUEST, None)
                if request:
                    working.callback(context.detach, context.attach(request))
            return await stock(*args, **kwargs)

    SENDING.wrap("InMemoryBroker.run_task", send)
    SENDING.wrap("InMemoryBroker.cancel_task", send)
    WORKING.wrap("Worker._handle_task_operation", work)
