"""Calls the user's own function from text to text."""

from collections.abc import Callable
from contextvars import ContextVar

from onetree.tracing.guard import warn_once

MaskFunction = Callable[[str], str]

_in_function = ContextVar("onetree_in_mask_function", default=False)


class FunctionFailed(Exception):
    """The text may not be masked, so the whole value that holds it is withheld."""


def call(function: MaskFunction, text: str) -> str:
    """If the function calls a service, that call is not traced, or each span would lead to another."""
    # This import sets up OpenTelemetry's propagators, which the trace tools do without.
    from opentelemetry.instrumentation.utils import suppress_instrumentation

    if _in_function.get():
        raise FunctionFailed
    token = _in_function.set(True)
    try:
        with suppress_instrumentation():
            masked = function(text)
        if not isinstance(masked, str):
            raise TypeError
        return masked.encode(errors="replace").decode()
    except Exception as error:
        # The error's own text may quote the value.
        warn_once(
            f"Your mask function failed with {type(error).__name__}, so a value is withheld. "
            "It must take a text and return one. This is logged only once."
        )
        raise FunctionFailed from None
    finally:
        _in_function.reset(token)
