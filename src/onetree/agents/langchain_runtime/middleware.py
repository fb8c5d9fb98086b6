"""What a Strands agent does by itself, and `create_agent` leaves to middleware."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import (
    AgentMiddleware,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
    ToolErrorMiddleware,
)
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.errors import GraphInterrupt
from langgraph.types import Command
from opentelemetry import trace

from onetree.agents.models import explain
from onetree.agents.models.endings import Ending, cut_short
from onetree.tracing import keys

CallModel = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
CallTool = Callable[[ToolCallRequest], Awaitable[ToolMessage | Command[Any]]]


class ForgetOnOverflow(AgentMiddleware[Any, Any]):
    """Leaves out the older half of the turns until the rest fits. A long conversation would fail for good."""

    async def awrap_model_call(self, request: ModelRequest[Any], handler: CallModel) -> ModelResponse[Any]:
        while True:
            try:
                return await handler(request)
            except ContextOverflowError:
                turns = [
                    at for at, message in enumerate(request.messages) if isinstance(message, HumanMessage)
                ]
                if len(turns) < 2:
                    raise
                request = request.override(messages=request.messages[turns[len(turns) // 2] :])


class FailWhenCutOff(AgentMiddleware[Any, Any]):
    """For a model of your own. One from `load_chat_model` fails by itself, and sees more kinds of ending."""

    async def awrap_model_call(self, request: ModelRequest[Any], handler: CallModel) -> ModelResponse[Any]:
        response = await handler(request)
        about = response.result[0].response_metadata
        reason = about.get("finish_reason") or about.get("stop_reason") or about.get("stopReason")
        fault = Ending(reason, has_end_mark=True).fault
        if fault:
            raise cut_short(fault)
        return response


class TraceQuestionsBack(AgentMiddleware[Any, Any]):
    """Makes a request for input the output of the agent's span, which is the current one here."""

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: CallTool
    ) -> ToolMessage | Command[Any]:
        try:
            return await handler(request)
        except GraphInterrupt as stop:
            trace.get_current_span().set_attribute(keys.OUTPUT, str(stop.args[0][0].value))
            raise


MIDDLEWARE: tuple[AgentMiddleware[Any, Any], ...] = (
    # When a tool raises, the model is told why, and the task goes on.
    ToolErrorMiddleware(lambda error, _: explain(error)),
    ForgetOnOverflow(),
    FailWhenCutOff(),
    TraceQuestionsBack(),
)
