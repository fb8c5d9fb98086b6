"""Reads docstrings and READMEs out of installed distributions, without importing them."""

import ast
import re
from collections.abc import Iterator
from importlib.metadata import Distribution, distribution
from typing import NamedTuple

LIBRARIES = {
    "strands": ("strands-agents", "strands-agents-tools"),
    "langchain": ("langchain", "langchain-core", "langgraph"),
}
SOURCE = "**Source:** "
"""Opens each passage in a search's result."""
NOTHING = "The documentation has nothing on that."
_LENGTH = 900
_DEPRECATED = re.compile(r"(?im)\A.*\bdeprecated\b|^\W*(warning\W+)?deprecated\b")
_SIDELINES = re.compile(r"\b(experimental|bidi|vended_\w+|strands_tools|types(?=\.\w+\.)|utils|fake\w*)\b")


class Passage(NamedTuple):
    package: str
    source: str
    """A dotted name, or a README's heading."""
    text: str
    weight: float
    """How likely it is that a newcomer means this and not something more obscure."""


def read_library(library: str) -> Iterator[Passage]:
    for name in LIBRARIES[library]:
        installed = distribution(name)
        package = f"{name} {installed.version}"
        for source, text, weight in (*_readme(installed), *_docstrings(installed)):
            weight *= 0.7 if _SIDELINES.search(source) or name.endswith("-tools") else 1
            weight *= 0.7 if re.search(r"(Error|Exception|Warning)(\.__init__)?$", source) else 1
            for number, piece in enumerate(_pieces(text)):
                yield Passage(package, source, piece, weight * (0.85 if number else 1))


def _readme(installed: Distribution) -> Iterator[tuple[str, str, float]]:
    heading = ""
    lines = list[str]()
    in_code = False
    for line in [*str(installed.metadata.json.get("description", "")).splitlines(), "# "]:
        in_code ^= line.lstrip().startswith("```")
        if not in_code and re.match(r"#+ ", line):
            if heading:
                yield f"README: {heading}", "\n".join(lines).strip(), 1.1
            heading = line.lstrip("# ").replace("What is this?", "What is this? (overview)")
            lines = []
        elif in_code or not line.lstrip().startswith(("<", "[![")):
            lines.append(line)


def _docstrings(installed: Distribution) -> Iterator[tuple[str, str, float]]:
    for file in installed.files or ():
        parts = [part for part in file.with_suffix("").parts if part != "__init__"]
        if file.suffix == ".py" and not any(part.startswith(("_", ".")) for part in parts):
            yield from _documented(ast.parse(file.read_binary()), ".".join(parts), 1.0)


def _documented(
    node: ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef, name: str, weight: float
) -> Iterator[tuple[str, str, float]]:
    text = ast.get_docstring(node) or ""
    marks = [name, *map(ast.unparse, getattr(node, "decorator_list", ()))]
    # What is deprecated comes last, and so does all that it holds.
    if _DEPRECATED.search(text[:400]) or any("deprecat" in mark.partition("(")[0].lower() for mark in marks):
        weight = min(weight, 0.4)
    # Authors write most about what people use most.
    yield name, text, weight * (0.8 + min(len(text), 1500) / 3000)
    if isinstance(node, ast.Module | ast.ClassDef):
        named = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
        members = {child.name: child for child in node.body if isinstance(child, named)}
        for member, child in members.items():
            if member == "__init__" or not member.startswith("_"):
                # `astream` and `AsyncStream` say much the same as `stream` and `Stream`.
                plain = re.sub("^(a|Async)", "", member)
                is_twin = (plain) != member and plain in members
                if is_twin:
                    share = 0.5
                else:
                    if isinstance(node, ast.ClassDef):
                        share = 0.9
                    else:
                        share = 1.1
                yield from _documented(child, f"{name}.{member}", weight * share)


def _pieces(text: str) -> Iterator[str]:
    """Cut at blank lines, but never inside a code block or after a colon."""
    piece = ""
    for paragraph in text.split("\n\n"):
        is_open = piece.count("```") % 2 or piece.endswith(":\n\n")
        if len(piece) > 200 and len(piece) + len(paragraph) > _LENGTH and not is_open:
            yield piece.strip("\n")
            piece = ""
        piece += paragraph + "\n\n"
    if len(piece) > 40:
        yield piece.strip("\n")
