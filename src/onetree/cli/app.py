"""The Typer app, and what all its commands share."""

from pathlib import Path
from typing import Annotated

import typer

from onetree.cli import logs
from onetree.cli.installs import has_application

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _be_verbose(verbose: bool) -> None:
    if verbose:
        logs.be_verbose()


Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", callback=_be_verbose, help="Show tracebacks and library logs.")
]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a self-contained page.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"onetree {version('onetree' if has_application() else 'onetree-tracing')}")
        raise typer.Exit


@app.callback()
def _onetree(
    verbose: Verbose = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """One short, true trace tree for agents that talk over A2A."""
