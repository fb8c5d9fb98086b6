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
    grpc_port: Annotated[
        int | None, typer.Option(min=0, max=65535, show_default="4317, if free", help="For OTLP over gRPC.")
    ] = None,
    rules: RulesFile = None,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", help="Give up on a trace's root after so long with no span.")
    ] = 900,
    sample: Annotated[
        float, typer.Option(metavar="SHARE", help="Send on every failure, and this share of the rest.")
    ] = 1,
    keep_slower_than: Annotated[
        str | None, typer.Option(metavar="TIME", help="With --sample, send these too. Such as 30s or 2m.")
    ] = None,
    allow_unauthenticated: Annotated[
        bool, typer.Option("--allow-unauthenticated", help="Listen beyond loopback without a token.")
    ] = False,
    verbose: Verbose = False,
) -> None:
    """Take OTLP from agents in any language, clean it, store it and send it on."""
    from onetree.cli.rules_file import read_rules
    from onetree.cli.times import length
    from onetree.collect.sampling import Sampling
    from onetree.collect.server import Ports, serve

    if not 0 <= wait <= 86400:
        raise UsageProblem("--wait takes a number of seconds, from 0 to 86400.")
    if not 0 <= sample <= 1:
        raise UsageProblem("--sample takes a share from 0 to 1, such as 0.1 for one in ten.")
    sampling = Sampling(sample)
    if keep_slower_than is not None:
        sampling = Sampling(sample, length(keep_slower_than, "--keep-slower-than"))
    ports = Ports(host.strip().strip("[]"), port, grpc_port)
    serve(ports, read_rules(rules), sampling, wait=wait, allow_open=allow_unauthenticated)
