"""`onetree doctor`: tries each part of the set-up, and says how to mend what fails."""

import logging
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from difflib import get_close_matches
from functools import partial
from importlib import import_module

from rich.console import Console
from rich.text import Text

import onetree
from onetree.analysis.text import one_line
from onetree.cli.installs import has_application
from onetree.environment import load_tracing_settings
from onetree.errors import Problem, UsageProblem
from onetree.export import langfuse_api
from onetree.export.destinations import Destination, destinations
from onetree.export.sender import Sender
from onetree.export.store import Store
from onetree.tracing.host import patch as patches
from onetree.tracing.policy.redaction import Redactor
from onetree.tracing.settings import TracingSettings

Check = Callable[[], str]
"""Returns what is well, or raises a `Problem`."""

_OTHER_NAMES = ("ONETREE_VERBOSE", "ONETREE_QUESTION", "ONETREE_AGENT_URLS", "ONETREE_PSEUDONYM_KEY")


def examine() -> int:
    """Print a line for each check, and return the exit code."""
    console = Console(highlight=False, soft_wrap=True)
    worst = 0
    for name, check in _checks():
        try:
            mark = ("ok  ", "green")
            said = check()
        except Problem as problem:
            mark = ("FAIL", "bold red")
            said = str(problem)
            worst = max(worst, problem.exit_code)
        console.print(Text.assemble(mark, f" {name:<9}", one_line(said)))
    return worst


def _checks() -> Iterator[tuple[str, Check]]:
    settings = load_tracing_settings()
    if has_application():
        from onetree.agents.commands import checkup
        from onetree.settings import load_settings

        settings = load_settings()
    yield "settings", partial(_settings, settings)
    if has_application():
        yield from checkup.checks(load_settings())
    yield "store", partial(_store, settings)
    for destination in destinations(settings):
        yield "export", partial(_export, destination, settings)
    if not destinations(settings):
        yield "export", partial(_no_export, settings)

    # The patches come last, because they are tried by switching tracing on in this very process.
    for name in [name for name in os.environ if name.startswith(("OTEL_", "ONETREE_REDACT"))]:
        del os.environ[name]
    os.environ["OTEL_TRACES_EXPORTER"] = "none"
    logging.getLogger(patches.__name__).disabled = True  # Each patch gets its line below.
    onetree.setup("doctor")
    for patch in sorted(patches.ALL, key=lambda patch: patch.library):
        yield "patch", partial(_patch, patch)


def _settings(settings: TracingSettings) -> str:
    Redactor(settings.redact_patterns)
    known = [*settings.variables().values(), *_OTHER_NAMES]
    slips = []
    for name in sorted(os.environ.keys() - known):
        # Langfuse's SDK has settings of its own, so only a near miss is taken for a slip.
        close = get_close_matches(name, known, 1, 0.75 if name.startswith("ONETREE_") else 0.9)
        if name.startswith("ONETREE_") or (close and name.startswith("LANGFUSE_")):
            if close:
                remedy = f"Did you mean {close[0]}?"
            else:
                remedy = "See docs/settings.md."
            slips.append(f"{name} is not a setting. {remedy}")
    if slips:
        raise UsageProblem(" ".join(slips))
    return "They are valid."


def _patch(patch: patches.Patch) -> str:
    if not patch.version:
        return f"{patch.library} is not installed, so it is not patched for {patch.job}."
    if int(patch.version.partition(".")[0]) < patch.since:
        return f"{patch.library} {patch.version} needs no patch for {patch.job}."
    with patch:
        import_module(patch.module)
    if patch.complaint:
        raise Problem(patch.complaint)
    return f"{patch.library} {patch.version} is patched for {patch.job}."


def _store(settings: TracingSettings) -> str:
    if not settings.store:
        return "It is switched off."
    try:
        with closing(Store(settings.home)) as store:
            store.add([])
            unsent = sum(store.unsent_counts().values())
    except (OSError, sqlite3.Error) as error:
        raise Problem(f"Cannot write in {settings.home} ({error}). Set ONETREE_HOME.") from error
    return f"Traces are in {store.path}." + (
        f" {unsent:,} spans are unsent: run `onetree flush`." if unsent else ""
    )


def _export(destination: Destination, settings: TracingSettings) -> str:
    by_keys = destination.is_langfuse and settings.langfuse_public_key
    if by_keys:
        where = f": {langfuse_api.project_url(settings)}"
    else:
        where = "."
    Sender(destination).probe()
    return f"{destination} takes traces{where}"


def _no_export(settings: TracingSettings) -> str:
    if not settings.langfuse_enabled:
        return "Traces stay on this machine, because LANGFUSE_TRACING_ENABLED is false."
    return "Traces stay on this machine. For Langfuse, set LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY."
