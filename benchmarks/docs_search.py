"""How often the first passage of the built-in documentation search is right. People see only that one."""

import re
import tempfile
import tomllib
from pathlib import Path
from unittest.mock import patch

from onetree.agents.docs import passages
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


def report(title: str, home: Path) -> None:
    for group, questions in QUESTIONS.items():
        print(f"{group}, {title}: {len(questions) - len(misses(group, home))} of {len(questions)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        report("as shipped", Path(folder, "shipped"))
        no_keywords = Path(folder, "keywords.toml")
        no_keywords.write_text("[strands]\n[langchain]\n", encoding="utf-8")
        with patch.object(passages, "KEYWORDS_FILE", no_keywords):
            report("without the keywords", Path(folder, "bare"))
