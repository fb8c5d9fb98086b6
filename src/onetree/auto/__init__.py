"""`onetree run`: traces a program that knows nothing of onetree.

OpenTelemetry's own `opentelemetry-instrument` does not serve here. It switches on every instrumentation that
happens to be installed, and a distro entry point of ours could displace another, such as ADOT's.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from wrapt import wrap_function_wrapper

import onetree
from onetree.auto import commands, frameworks, servers
from onetree.environment import load_tracing_settings
from onetree.errors import UsageProblem
from onetree.tracing import peers, sessions
from onetree.tracing.host.patch import Patch

_SESSION = "_ONETREE_RUN_SESSION"
_SESSION_IS_NAMED = "_ONETREE_RUN_SESSION_IS_NAMED"
_NOT_PYTHON = (
    "{} is not Python, so onetree run traces nothing in it, only any Python that it starts. "
    "For other languages, export OpenTelemetry to `onetree collect`."
)


def run(command: Sequence[str], name: str | None, session: str | None) -> NoReturn:
    """Become `command`, so that signals and the exit code are its own."""
    load_tracing_settings()
    with onetree.session(session) as checked:
        os.environ[_SESSION] = checked
    os.environ[_SESSION_IS_NAMED] = "true" if session else ""
    if name:
        os.environ["OTEL_SERVICE_NAME"] = name
    paths = str(Path(__file__).with_name("path")), os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    if shutil.which(command[0]) and not commands.starts_python(command):
        print(_NOT_PYTHON.format(Path(command[0]).name), file=sys.stderr, flush=True)
    try:
        if sys.platform == "win32":  # There, `exec` starts a new process and does not wait for it.
            sys.exit(subprocess.call(command))
        os.execvp(command[0], list(command))
    except OSError as error:
        raise UsageProblem(f"Cannot run {command[0]} ({error.strerror}).") from error


def start() -> None:
    """Runs in each Python that the command starts, before the program does."""
    onetree.setup(os.environ.get("OTEL_SERVICE_NAME") or _program_name(), store=True)
    sessions.set_process_default(os.environ.get(_SESSION))
    Patch("spans for all calls through httpx", "httpx", "httpx").when_imported(_instrument_httpx)
    frameworks.switch_on_when_used()
    servers.instrument_apps()
    if not os.environ.get(_SESSION_IS_NAMED):
        servers.when_serving(_end_default_session)


def _end_default_session() -> None:
    """It ends for the programs that a server starts too, such as the worker of Flask's reloader."""
    sessions.set_process_default(None)
    os.environ.pop(_SESSION, None)


def _instrument_httpx(_: object) -> None:
    """The stock instrumentor sends all baggage to every host, and CrewAI keeps a flow's inputs there."""
    from opentelemetry.instrumentation import httpx

    def inject(stock: Callable[..., None], _: object, args: Any, kwargs: Any) -> None:
        with sessions.attached(peers.to(peers.recipient_in(None) or peers.ANY_HOST)):
            stock(*args, **kwargs)

    wrap_function_wrapper(httpx, "inject", inject)
    httpx.HTTPXClientInstrumentor().instrument()


def _program_name() -> str:
    if sys.argv[0] == "-m":  # The module's name is not in `argv` yet.
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m").removesuffix(".__main__")
    if sys.argv[0] in ("", "-", "-c"):
        return "python"
    program = Path(os.path.abspath(sys.argv[0]))  # noqa: PTH100 (A link keeps its own name.)
    if program.name == "__main__.py":
        return program.parent.name
    if program.is_dir():
        return program.name
    return program.stem
