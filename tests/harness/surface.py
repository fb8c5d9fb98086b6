"""Prints, as JSON, what the files of a release import from onetree: each name, method and parameter."""

import ast
import inspect
import json
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path


def imports(release):
    for file in (*release.glob("*.py"), *release.glob("examples/**/*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("onetree"):
                yield from ((node.module, alias.name) for alias in node.names)


def describe(path, thing):
    yield path
    if inspect.ismodule(thing):
        own = [name for name, value in vars(thing).items() if _home(value) == thing.__name__]
        for name in getattr(thing, "__all__", [*own, *filter(str.isupper, vars(thing))]):
            if not name.startswith("_"):
                yield from describe(f"{path}.{name}", getattr(thing, name))
    elif callable(thing) and _home(thing).startswith("onetree"):
        with suppress(ValueError):
            yield from (f"{path}({name})" for name in inspect.signature(thing).parameters)
        for base in getattr(thing, "__mro__", ()):
            for name in vars(base) if base.__module__.startswith("onetree") else ():
                if not name.startswith("_") and inspect.isfunction(method := getattr(thing, name, None)):
                    yield from describe(f"{path}.{name}", method)


def _home(value):
    return getattr(value, "__module__", None) or ""


if __name__ == "__main__":
    found = {
        *describe("onetree", import_module("onetree")),
        *describe("testing", import_module("onetree.testing")),
    }
    for module, name in imports(Path(sys.argv[1])):
        found.update(describe(f"{module}.{name}", getattr(__import__(module, fromlist=[name]), name)))
    print(json.dumps(sorted(found)))
