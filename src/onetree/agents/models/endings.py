"""Tells a whole answer from one that was cut short, by why the model says that it stopped."""

from contextvars import ContextVar
from dataclasses import dataclass

from strands.types.exceptions import MaxTokensReachedException

from onetree.errors import Problem
from onetree.settings import load_settings

BROKEN_OFF = "broken_off"
"""Stands for the reason of a stream that closed with neither a reason nor its end mark."""

# Any reason that is not listed here counts as a failure, since providers keep adding new ones.
_FINISHED = ("stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed")
_WHOLE = (*_FINISHED, "tool_calls", "tool_use", "function_call")
_TOKEN_LIMIT = ("length", "max_tokens", "max_output_tokens")
_FILTERED = ("content_filter", "content_filtered", "guardrail_intervened")
_WINDOW_FULL = ("model_context_window_exceeded", "model_length")


class CutShort(Problem):
    """The model stopped before its answer was whole."""


@dataclass
class Ending:
    """What has been seen of the end of one model call."""

    reason: str | None = None
    has_end_mark: bool = False
    error_code: str | None = None
    """That of an error inside the stream. LangChain leaves it out of the exception that it raises."""

    @property
    def fault(self) -> str | None:
        """Why the answer is not whole. Some servers give a reason but no end mark, and some the reverse."""
        if not self.reason:
            if self.has_end_mark:
                return None
            return BROKEN_OFF
        if self.reason.lower() in _WHOLE:
            return None
        return self.reason.lower()


current_ending = ContextVar[Ending | None]("current_ending", default=None)
"""Of the model call that is being read. Whatever sees the provider's own words fills it in."""


def note_reason(reason: str) -> None:
    ending = current_ending.get()
    if ending:
        ending.reason = reason


def cut_short(fault: str) -> Exception:
    """The error for an `Ending.fault`."""
    if fault in _TOKEN_LIMIT:
        return MaxTokensReachedException("The model reached its token limit.")
    if fault in _FILTERED:
        why = f"was stopped by a content filter ({fault}). Reword the question"
    elif fault in _WINDOW_FULL:
        why = "filled its context window. Start a new conversation, or choose a model with a larger window"
    elif fault == "refusal":
        why = "refused to answer. Reword the question"
    elif fault == BROKEN_OFF:
        why = "broke off before its answer was whole. Ask again, and check any proxy in front of the model"
    else:
        why = f"stopped before its answer was whole ({fault}). Ask again"
    return CutShort(f"The model {load_settings().model} {why}.")
