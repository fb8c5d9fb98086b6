"""What reaches standard error: onetree's own messages, a line each. With --verbose, everything."""

import logging
import os
import sys
import warnings

# The choice is kept in the environment, so that the processes which we start are verbose too.
_VERBOSE = "ONETREE_VERBOSE"


class _OneLine(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain(record.getMessage())


def configure() -> None:
    if is_verbose():
        return be_verbose()
    warnings.simplefilter("ignore")
    logging.basicConfig(handlers=[logging.NullHandler()])
    ours = logging.getLogger("onetree")
    ours.handlers = [_OneLine()]
    ours.level = logging.INFO


def be_verbose() -> None:
    os.environ[_VERBOSE] = "true"
    warnings.resetwarnings()
    logging.getLogger("onetree").handlers.clear()
    logging.basicConfig(level=logging.INFO, force=True)


def is_verbose() -> bool:
    return os.environ.get(_VERBOSE, "").strip().lower() in ("1", "true", "yes", "on")


def complain(message: str) -> None:
    from onetree.analysis.text import one_line

    print(one_line(message), file=sys.stderr, flush=True)
