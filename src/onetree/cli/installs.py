"""Which of onetree's parts are installed, and what to say when a command needs one that is not."""

from importlib.util import find_spec

from onetree.errors import UsageProblem

_TOOLS = ("typer", "rich", "jinja2", "starlette", "uvicorn", "genai_prices")
_APPLICATION = ("onetree.agents", "onetree.settings")


def has_application() -> bool:
    return find_spec(_APPLICATION[0]) is not None


def what_to_install(error: Exception) -> UsageProblem | None:
    """The remedy, if `error` says that an optional part is missing."""
    if not isinstance(error, ModuleNotFoundError):
        return None
    missing = error.name or ""
    if missing.partition(".")[0] in _TOOLS:
        return UsageProblem(
            'The commands need the extra `tools`. In a clone of onetree, run: pip install "./library[tools]"'
        )
    if missing.startswith(_APPLICATION):
        return UsageProblem(
            "This command belongs to the demo application, and only the library is installed. "
            "In a clone of onetree and an environment of its own, run: pip install . -c requirements.lock"
        )
    return None
