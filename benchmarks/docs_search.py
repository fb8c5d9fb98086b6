"""How often the first passage of the built-in documentation search is right. People see only that one."""

import re
import tempfile
import tomllib
from pathlib import Path

from onetree.agents.docs.index import Index

QUESTIONS = tomllib.loads(Path(__file__).with_name("docs_questions.toml").read_text(encoding="utf-8"))


def misses(group: str, home: Path) -> list[str]:
    indexes = {library: Index(library, home) for library in ("strands", "langchain")}
    missed = []
    for question in QUESTIONS[group]:
        found = indexes[question["docs"]].search(question["ask"], limit=1)
        if not (found and re.search(question["right"], found[0].source)):
            missed.append(question["ask"])
    return missed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        for group, questions in QUESTIONS.items():
            print(f"{group}: {len(questions) - len(misses(group, Path(home)))} of {len(questions)}")
