"""Reads the file that `--rules` names."""

import traceback
from pathlib import Path

from onetree.errors import UsageProblem
from onetree.python_files import run_file
from onetree.tracing.policy.default_rules import default_rules
from onetree.tracing.policy.rules import Rule, Rules, rules_in


def read_rules(path: Path | None) -> Rules:
    if path is None:
        return default_rules()
    path = path.expanduser()
    if not path.is_file():
        raise UsageProblem(
            f"There is no file {path}. --rules takes a Python file with RULES, like filtering.py."
        )
    try:
        names = run_file(path)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path.absolute())]
        where = f", line {lines[-1]}" if lines else ""
        raise UsageProblem(f"Cannot run {path}{where}: {type(error).__name__}: {error}") from error
    if "mask" in names:
        names.setdefault("RULES", default_rules())
    rules = names.get("RULES")
    if not isinstance(rules, Rules | list | tuple) or not all(isinstance(rule, Rule) for rule in rules):
        raise UsageProblem(f"{path} must set RULES = Rules(drop(…), …), as filtering.py does.")
    if not callable(names.get("mask", str)):
        raise UsageProblem(f"In {path}, `mask` must be a function from text to text.")
    return rules_in(names)
