"""Reads docstrings and READMEs out of installed distributions, without importing them."""

import ast
import gc
import re
import tomllib
from collections.abc import Iterator
from importlib.metadata import Distribution, distribution
from pathlib import Path
from typing import NamedTuple

LIBRARIES = {
    "strands": ("strands-agents", "strands-agents-tools"),
    "langchain": ("langchain", "langchain-core", "langgraph", "langgraph-checkpoint", "langgraph-prebuilt"),
}
SOURCE = "**Source:** "
"""Opens each passage in a search's result."""
NOTHING = "The documentation has nothing on that."
KEYWORDS_FILE = Path(__file__).with_name("keywords.toml")
_SHORTEST_TEXT = 20
_DEPRECATED = re.compile(r"(?im)\A.*\bdeprecated\b|^\W*(warning\W+)?deprecated\b")

# How likely it is that a newcomer means a thing: it has keywords, it is exported, or it is neither.
_MAIN = 1.0
_EXPORTED = 0.7
_OBSCURE = 0.5

_Definition = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


class Passage(NamedTuple):
    package: str
    source: str
    """A dotted name, or a README's heading."""
    text: str
    keywords: str
    weight: float


def read_library(library: str) -> Iterator[Passage]:
    """One passage for each section of a README, and for each public module, class, function and method."""
    all_keywords: dict[str, str] = tomllib.loads(KEYWORDS_FILE.read_text(encoding="utf-8"))[library]
    for name in LIBRARIES[library]:
        installed = distribution(name)
        package = f"{name} {installed.version}"
        for source, text, weight in (*_readme(installed), *_docstrings(installed)):
            keywords = [words for end, words in all_keywords.items() if f".{source}".endswith(f".{end}")]
            if keywords:
                weight = _MAIN
            if len(text) >= _SHORTEST_TEXT:
                yield Passage(package, source, text, " ".join(keywords), weight)


def _readme(installed: Distribution) -> Iterator[tuple[str, str, float]]:
    heading = ""
    lines = list[str]()
    in_code = False
    for line in [*str(installed.metadata.json.get("description", "")).splitlines(), "# "]:
        in_code ^= line.lstrip().startswith("```")
        if not in_code and re.match(r"#+ ", line):
            if heading:
                yield f"README: {heading}", "\n".join(lines).strip(), _EXPORTED
            heading = line.lstrip("# ").replace("What is this?", "What is this? (overview)")
            lines = []
        elif in_code or not line.lstrip().startswith(("<", "[![")):
            lines.append(line)


def _docstrings(installed: Distribution) -> Iterator[tuple[str, str, float]]:
    modules = {}
    for file in installed.files or ():
        parts = [part for part in file.with_suffix("").parts if part != "__init__"]
        if file.suffix == ".py" and not any(part.startswith(("_", ".")) for part in parts):
            modules[".".join(parts)] = _parse(file.read_binary())
    exported = {name for module in modules.values() for name in _exports(module)}

    for path, module in modules.items():
        yield path, _docstring(module), _OBSCURE
        for name, definition in _public_members(module).items():
            weight = _OBSCURE
            if name in exported and not _is_deprecated(path, module) and not _is_deprecated(name, definition):
                weight = _EXPORTED
            if not isinstance(definition, ast.ClassDef):
                yield f"{path}.{name}", _docstring(definition), weight
                continue
            yield f"{path}.{name}", _whole_class(definition), weight
            for member_name, member in _public_members(definition).items():
                yield f"{path}.{name}.{member_name}", _docstring(member), _OBSCURE


def _parse(source: bytes) -> ast.Module:
    """Early releases of Python 3.11 fail here if a collection of garbage runs code that parses too."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return ast.parse(source)
    finally:
        if was_enabled:
            gc.enable()


def _exports(module: ast.Module) -> Iterator[object]:
    """The names in `__all__`."""
    for statement in module.body:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "__all__":
            yield from (node.value for node in ast.walk(statement.value) if isinstance(node, ast.Constant))


def _public_members(holder: ast.Module | ast.ClassDef) -> dict[str, _Definition]:
    members = {node.name: node for node in holder.body if isinstance(node, _Definition)}
    # `astream` and `AsyncStream` say much the same as `stream` and `Stream`.
    twins = {prefix + name for name in members for prefix in ("a", "Async")}
    return {name: node for name, node in members.items() if not name.startswith("_") and name not in twins}


def _whole_class(definition: ast.ClassDef) -> str:
    """What the class is for, how to make one, and what it can do."""
    paragraphs = [_docstring(definition)]
    for node in definition.body:
        if isinstance(node, ast.FunctionDef) and node.name == "__init__":
            paragraphs.append(_docstring(node))
    members = _public_members(definition)
    if members and any(paragraphs):
        paragraphs.append(f"Members: {', '.join(f'`{name}`' for name in members)}.")
    return "\n\n".join(filter(None, paragraphs))


def _docstring(node: ast.Module | _Definition) -> str:
    return ast.get_docstring(node) or ""


def _is_deprecated(name: str, node: ast.Module | _Definition) -> bool:
    decorators = [ast.unparse(each).partition("(")[0] for each in getattr(node, "decorator_list", ())]
    is_marked = any("deprecat" in mark.lower() for mark in (name, *decorators))
    return is_marked or bool(_DEPRECATED.search(_docstring(node)[:400]))
