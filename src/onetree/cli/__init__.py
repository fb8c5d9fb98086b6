"""The `onetree` command. Each command imports its code when it runs, which keeps `--help` quick."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence
from importlib import import_module

from onetree.cli import installs, logs
from onetree.errors import Problem

__all__ = ["logs", "main"]


def main(args: Sequence[str] | None = None) -> None:
    # A third of the start-up and of the exit would be spent looking for garbage among imported modules.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A locale's encoding may lack a trace's characters.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    logs.configure()
    try:
        from onetree.cli.app import app  # The light install may lack typer.

        for commands in ("agent_commands", "setup_commands", "trace_commands", "collect_command"):
            import_module(f"onetree.cli.{commands}")
        app(args, prog_name="onetree")
    except Exception as error:
        error = installs.what_to_install(error) or error
        if logs.is_verbose():
            raise
        if not isinstance(error, Problem):
            error = Problem(f"{type(error).__name__}: {error}. Run with --verbose to see where.")
        logs.complain(str(error))
        sys.exit(error.exit_code)
