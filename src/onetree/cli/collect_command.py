"""`onetree collect`."""

from typing import Annotated

import typer

from onetree.cli.app import Verbose, app
from onetree.cli.trace_commands import RulesFile
from onetree.errors import UsageProblem


@app.command()
def collect(
    host: Annotated[str, typer.Option(help="Beyond loopback, ONETREE_TOKEN is needed.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="For OTLP over HTTP.")] = 4318,
    rules: RulesFile = None,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a span may wait for its ancestors.")
    ] = 120,
    allow_unauthenticated: Annotated[
        bool, typer.Option("--allow-unauthenticated", help="Listen beyond loopback without a token.")
    ] = False,
    verbose: Verbose = False,
) -> None:
    """Take OTLP from agents in any language, clean it, store it and send it on."""
    from onetree.cli.trace_tools import read_rules
    from onetree.collect.server import serve

    if not 0 <= wait <= 86400:
        raise UsageProblem("--wait takes a number of seconds, from 0 to 86400.")
    serve(host.strip().strip("[]"), port, read_rules(rules), wait=wait, allow_open=allow_unauthenticated)
