"""The guard around each reach into another library."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from types import ModuleType
from typing import Any, Literal

from wrapt import register_post_import_hook, wrap_function_wrapper

log = logging.getLogger(__name__)

ALL: list["Patch"] = []
"""Every patch that this process has defined, for `onetree doctor`."""


@dataclass(eq=False)
class Patch:
    """One feature that depends on private parts of a library.

    If those parts have changed, the feature is off, one warning says so, and the program runs on. A patch
    must therefore read all that it needs before it changes anything.
    """

    feature: str
    library: str
    """The name of the distribution, as pip knows it."""
    module: str
    since: int = 0
    """The library's first major version that has the module."""
    state: Literal["unused", "on", "off"] = "unused"
    reason: str = ""

    def __post_init__(self) -> None:
        ALL.append(self)

    @property
    def version(self) -> str | None:
        try:
            return metadata.version(self.library)
        except metadata.PackageNotFoundError:
            return None

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Run a block that touches the private parts. An error in it switches the feature off."""
        try:
            yield
        except Exception as error:
            if self.state != "off":
                self.state, self.reason = "off", f"{type(error).__name__}: {error}"
                log.warning("%s", self.complaint)
        else:
            if self.state == "unused":
                self.state = "on"

    def when_imported(self, apply: Callable[[ModuleType], object]) -> None:
        """Call `apply` with the module under the guard, now or when the program imports it."""
        register_post_import_hook(self.guard()(apply), self.module)

    def wrap(self, name: str, wrapper: Callable[..., Any]) -> None:
        """Put a wrapt wrapper around a function of the module. It must pass all arguments on as they are."""
        self.when_imported(lambda module: wrap_function_wrapper(module, name, wrapper))

    @property
    def complaint(self) -> str:
        return (
            f"{self.library} {self.version or '(version unknown)'} is not as onetree expects "
            f"({self.reason}), so this is off: {self.feature}. "
            f"Upgrade onetree, or use another version of {self.library}."
        )
