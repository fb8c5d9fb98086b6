"""How many secrets onetree's masking catches and how much else it changes, beside two other tools."""

import ast
import gc
import json
import random
import re
import string
import subprocess
import sysconfig
import time
import warnings
from pathlib import Path

from onetree.tracing.policy.redaction import Redactor, values
from onetree.tracing.policy.redaction.personal import PERSONAL
from tests.harness.environments import python_of
from tests.harness.masking_corpus import PLACES, cases, generated_passwords, is_held_out, written_blind

TOOLS = ("onetree", "Logfire", "detect-secrets")
ALPHABET = string.ascii_letters + string.digits * 3
HOSTILE = ("password=", "token=${", '{"secret":', '["token","', "pwd=1234 ", "://a:b@", "pw=%2525252541 ")
# Each # becomes another random value, so that nothing which is remembered helps.
HOSTILE += ("pw=## ", "pw ##%20 ", r'"[\"pw=#\"]",')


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


def milliseconds(function, texts):
    """The least CPU time of a call with each text."""

    def once(text):
        started = time.process_time()
        function(text)
        return (time.process_time() - started) * 1000

    return min(map(once, texts))


def cost():
    def history(each, length=110):
        content = 'How do I count the words in "this" text?\n' * 10 + f"And its tokens? {each}"
        return json.dumps([{"role": "user", "content": f"{number} {content}"} for number in range(length)])

    print("\n| a chat history of 55 kB, CPU ms | all new | one message new |\n|---|--:|--:|")
    for title, patterns, each in (
        ("with no secret", (), ""),
        ("with one in each of its 110 messages", (), "password=Tulip2026"),
        ("with no secret, and personal data switched on", PERSONAL, ""),
    ):
        text = history(each)
        new = milliseconds(lambda text, patterns=patterns: Redactor(patterns).mask(text), [text] * 20)
        again = milliseconds(Redactor(patterns).mask, [history(each, length) for length in range(110, 130)])
        print(f"| {title} | {new:.1f} | {again:.1f} |")


def generated():
    print("\n| 2,000 generated passwords in | caught |\n|---|--:|")
    mask = Redactor().mask
    passwords = list(generated_passwords(2000, seed=1))
    for place in PLACES:
        found = [not case.leaks_in(mask(case.text)) for case in passwords if case.line == place]
        print(f"| {place} | {sum(found) / len(found):.1%} |")


def personal():
    mask = Redactor(PERSONAL).mask
    texts = written_blind("personal")
    found = [not case.leaks_in(mask(case.text)) for case in texts if case.secrets]
    damaged = [mask(case.text) != case.text for case in texts if not case.secrets]
    print(f"\nPersonal data: {sum(found)} of {len(found)} caught, {sum(damaged)} of {len(damaged)} changed.")


def code():
    print("\n| 60 kB of source code | ms |\n|---|--:|")
    for files in ("botocore/cred*.py", "mcp/client/auth/*.py", "jwt/a*.py", "rich/con*.py"):
        paths = sorted(Path(sysconfig.get_path("purelib")).glob(files))
        text = "".join(path.read_text() for path in paths)[:60_000]
        print(f"| `{files}` | {milliseconds(mask_afresh, [text] * 10):.1f} |")


def mask_afresh(text):
    """Masks a text as if none like it had come before."""
    for judgement in (values.look_of, values._is_field_secret, values._randomness):
        judgement.cache_clear()
    Redactor().mask(text)


def growth():
    def repeated(piece, size):
        chance = random.Random(0)
        text = re.sub("#", lambda _: "".join(chance.choices(ALPHABET, k=3)), piece * (size // len(piece)))
        return ("[" if piece.startswith('"') else "") + text[:size]

    print("\n| repeated | 64 kB, ms | 320 kB, ms | times |\n|---|--:|--:|--:|")
    for piece in HOSTILE:
        small, large = (milliseconds(mask_afresh, [repeated(piece, size)] * 3) for size in (64_000, 320_000))
        print(f"| `{piece}` | {small:.0f} | {large:.0f} | {large / small:.1f} |")


def main():
    print(f"\n| | texts | {' | '.join(TOOLS)} |\n|---|--:|--:|--:|--:|")
    for part, texts in (
        ("independent", written_blind("independent")),
        ("tuned on", written_blind("tuning") + cases("secrets") + cases("harmless")),
    ):
        caught(f"secrets, {part}", [case for case in texts if case.secrets])
        changed(f"look-alikes, {part}", [case.text for case in texts if not case.secrets])
    changed("docstrings, held out", list(filter(is_held_out, docstrings()))[::5])
    generated()
    personal()
    cost()
    code()
    growth()


if __name__ == "__main__":
    main()
