"""A patch is one feature that depends on private parts of another library."""

import logging
import platform
from collections.abc import Callable, Mapping
from importlib import metadata
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook, wrap_function_wrapper

from onetree.tracing.guard import suppress_errors

log = logging.getLogger(__name__)

STANDARD_LIBRARY = "Python"

MoreHeaders = Callable[[str, str, Mapping[str, str], bytes | bytearray], dict[str, str]]
"""Takes a request's verb, URL, headers and body, and returns the headers to add."""

ALL: list["Patch"] = []
"""Every patch that this process has defined, for `onetree doctor`."""


class Patch(suppress_errors):
    """Code that touches the private parts runs inside `with patch:`.

    If those parts have changed, one warning names the feature that is off, and the program runs on. A patch
    must therefore read all that it needs before it changes anything.
    """

    def __init__(self, feature: str, library: str, module: str, since: int = 0) -> None:
        """`library` is the name that pip knows, and `since` its first major version that has `module`."""
        super().__init__(feature)
        self.library = library
        self.module = module
        self.since = since
        self.complaint = ""
        """Why the feature is off, if it is."""
        ALL.append(self)

    @property
    def version(self) -> str | None:
        if self.library == STANDARD_LIBRARY:
            return platform.python_version()
        try:
            return metadata.version(self.library)
        except metadata.PackageNotFoundError:
            return None

    def report(self, error: Exception) -> None:
        if self.complaint:
            return
        self.complaint = (
            f"{self.library} {self.version or '(version unknown)'} is not as onetree expects "
            f"({type(error).__name__}: {error}), so this is off: {self.job}. "
            f"Upgrade onetree, or use another version of {self.library}."
        )
        log.warning("%s", self.complaint)

    def when_imported(self, apply: Callable[[ModuleType], object]) -> None:
        """Call `apply` with the module, now or when the program imports it."""
        register_post_import_hook(self(apply), self.module)

    def wrap(self, name: str, wrapper: Callable[..., Any]) -> None:
        """Put a wrapt wrapper around a function of the module. It must pass all arguments on as they are."""
        self.when_imported(lambda module: wrap_function_wrapper(module, name, wrapper))


def first_argument(args: tuple[Any, ...], kwargs: dict[str, Any], name: str) -> Any:
    """The first argument of a wrapped call, whether it was given by position or by name."""
    if args:
        return args[0]
    return kwargs[name]
