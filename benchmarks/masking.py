"""How many secrets onetree's masking catches and how much else it changes, beside two other tools."""

import ast
import gc
import json
import subprocess
import sysconfig
import time
import warnings
from pathlib import Path

from onetree.tracing.policy.content import MAX_VALUE, shorten
from onetree.tracing.policy.redaction import Redactor
from tests.harness.environments import python_of
from tests.harness.masking_corpus import cases, is_held_out

TOOLS = ("onetree", "Logfire", "detect-secrets")
HOSTILE = ("password=", "token=${", '{"secret":', '["token","', "pwd=1234 ", "://a:b@", "cookie:a=b;")


def docstrings():
    """Every distinct docstring of the installed packages."""
    found = set()
    gc.disable()  # Syntax trees have no cycles, and looking for some would double the time.
    for file in Path(sysconfig.get_path("purelib")).rglob("*.py"):
        try:
            with warnings.catch_warnings(action="ignore"):
                nodes = [ast.parse(file.read_bytes())]
        except SyntaxError:
            continue
        for node in nodes:  # The loop appends to the list that it walks.
            found.add(ast.get_docstring(node))
            nodes += [
                n for n in node.body if isinstance(n, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
            ]
    gc.enable()
    return sorted(found - {None, ""})


def masked_by_each(texts):
    others = subprocess.run(
        [python_of("scrubbers"), Path(__file__).with_name("masking_others.py")],
        input=json.dumps(texts),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return [list(map(Redactor().mask, texts)), *json.loads(others.stdout)]


def row(title, texts, counts):
    """`counts` says whether the text at an index counts, given what a tool made of it."""
    totals = [sum(map(counts, range(len(texts)), masked)) for masked in masked_by_each(texts)]
    print(f"| {title} | {len(texts):,} |", *(f"{n:,} ({n / len(texts):.2%}) |" for n in totals), flush=True)


def changed(title, texts):
    row(f"{title}, changed", texts, lambda index, masked: masked != texts[index])


def caught(title, secrets):
    row(
        f"{title}, caught", [case.text for case in secrets], lambda i, masked: not secrets[i].leaks_in(masked)
    )


def milliseconds(function, text, repeats):
    """The least CPU time of several calls."""

    def once():
        started = time.process_time()
        function(text)
        return (time.process_time() - started) * 1000

    return min(once() for _ in range(repeats))


def cost():
    def history(each="", last=""):
        message = {"role": "user", "content": 'How do I count the tokens of "this" text?\n' * 10 + each}
        return json.dumps([message] * 110 + [{"role": "user", "content": last}])

    print("\n| a chat history of 55 kB | CPU, ms |\n|---|--:|")
    for title, text in (
        ("with no secret", history()),
        ("with one", history(last="password=Tulip2026")),
        ("with one in each of its 110 messages", history(each="password=Tulip2026")),
    ):
        print(f"| {title} | {milliseconds(lambda t: shorten(t, MAX_VALUE, Redactor()), text, 50):.2f} |")


def growth():
    mask = Redactor().mask
    print("\n| repeated | 32 kB, ms | 320 kB, ms | times |\n|---|--:|--:|--:|")
    for piece in HOSTILE:
        small, large = (milliseconds(mask, piece * (size // len(piece)), 3) for size in (32_000, 320_000))
        print(f"| `{piece}` | {small:.0f} | {large:.0f} | {large / small:.1f} |")


def main():
    print(f"\n| | texts | {' | '.join(TOOLS)} |\n|---|--:|--:|--:|--:|")
    for held_out, part in ((True, "held out"), (False, "tuned on")):
        caught(f"secrets, {part}", cases("secrets", held_out=held_out))
        changed(f"harmless texts, {part}", [case.text for case in cases("harmless", held_out=held_out)])
    changed("docstrings, held out", list(filter(is_held_out, docstrings())))
    cost()
    growth()


if __name__ == "__main__":
    main()
