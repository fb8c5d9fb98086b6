"""Finds the values that follow a credential's name in code, settings, commands, logs and sentences.

RE2 finds the cues. What stands around each is then read with `re`, over a bounded stretch or once only.
"""

import re
from collections.abc import Iterator

from onetree.tracing.policy.redaction import names
from onetree.tracing.policy.redaction.engine import Pattern
from onetree.tracing.policy.redaction.names import Kind, kind_of
from onetree.tracing.policy.redaction.values import SCHEME, Form, is_secret


def _in_any_spelling(*words: str) -> str:
    escaped = ("".join(rf"\\+u{ord(character):04x}" for character in word) for word in words)
    return "|".join([*words, *escaped])


def _cue(after_colon: str = "", after_equals: str = "") -> Pattern:
    """A name and the start of what ties it to a value. It must match however often the text was escaped."""
    keys = rf"(?:{'|'.join(names.SECRET_KEYS)})[_. -]?key"
    stems = (
        rf"(?:{'|'.join(names.PASSWORDS)}|secret|credential|cookie|{keys})s?|token|auth|authorization|bearer"
        rf"|{_in_any_spelling(*names.JAPANESE)}"
    )
    suffix = rf"(?:[_.-]?(?:{'|'.join(names.SUFFIXES)}|\d+))*"
    quote = r"""(?:\\*["'`]|&quot;)"""
    closing = rf"(?:{quote}|[\]*])*"
    space = r"(?:\s|\\+[nrt])"
    entry = rf"{quote}?,?{space}+{quote}?value{quote}? ?[:=]"
    no_word = r"(?:[a-z_.+/-]+[\d!@#$%^&*]|[\d!@#$%^&*]\S{4}|[a-z_+/-]{20})"
    marks = _in_any_spelling("「", "“", "\u3000")
    # A secret is not in Japanese, so a sentence that goes on in Japanese is no cue.
    japanese = rf"(?:{_in_any_spelling('：', 'は')})[ \t]*(?:[!-\[\]-~]|{quote}|{marks})"
    ties = (
        rf"{closing}[ \t]*(?:={after_equals}|:{after_colon}|\||\?\?|{japanese})",
        rf">|\({quote}|{quote},{space}*b?{quote}|{entry}",
        r" \w+ ?=",  # a type, or an attribute of an XML element
        rf"(?: for \w+)?(?: is| was| to)?:?[ \t]+(?:{quote}|\*)*{no_word}",
    )
    hint = r"(?:key|_pat|(?:token|secret|password)[_-][a-z_-]{1,16})\d*"
    return Pattern(
        rf"(?i)(?:{stems}){suffix}(?:{'|'.join(ties)})|pass{closing} *[:=]|--(?:[a-z]+-)?(?:{stems}) "
        rf"|{hint}{suffix}(?:{closing} *[:=]| is|{entry}) *(?:{quote}|\*)*[\w+/=.-]{{20}}"
    )


_CUE = _cue()
# This cue passes over prose, as in "token: The token to use", and over calls, as in `token=os.getenv(…)`.
# It reads into the value, where another name may start, so it only tells whether a text needs a closer look.
CUE = _cue(
    after_colon=rf"[ \t]*(?:[^a-z \t]|[a-z]+(?:[^a-z ]|$| [^a-z])|[a-z]{{12}}|{SCHEME.pattern})",
    after_equals=r"[ \t]*(?-i:[^a-z \t]|[a-z]+[(\[]|[a-z][a-z_.]*(?:[^a-z_.(\[]|$))",
)

_BARE_JUDGED = 64
"""Values without quotes can overlap, as in a=b=c, so only this much is read to judge one."""

# A name may be two words, as in "API key".
_NAME_END = re.compile(rf"(?a){'|'.join(names.JAPANESE)}|(?i:[a-z]+ (?=keys?\b))?[\w.-]{{0,60}}\w")
_NAME_BACKWARDS = re.compile(r"(?a)[\w.-]*")
_CLOSING = r"""["'`]?\]?\**"""
_SPACES = r"[ \t\u3000]{0,40}"
# YAML's blocks start on the next line, and formatters move a long string there.
_NEXT_LINE = r"""(?: [>|]-?\r?\n|(?:(?<==)|(?<=":))\r?\n(?=[ \t]{1,40}["']\w))?"""
# What may tie a name to its value. The first that matches counts. After one without a name, the value is
# only mentioned.
_TIES = (
    r"""(?P<typed>(?:: ?(?:[\w&.\[\]]| ?\| ?){1,40}| string) ?= ?(?=[bru]?["'`]|Secret))""",  # key: str = "…"
    r"""(?P<entry>["']?,?\s{1,40}["']?(?i:value)["']? ?[:=] ?)""",  # name: KEY, value: …
    rf"(?P<assigned>{_CLOSING}{_SPACES}(?:=>|:=|={{1,3}}|[:：](?!:))(?:\*\* )?{_NEXT_LINE}{_SPACES})",
    r"""(?P<element>(?: [\w:]{1,40}="[^"<>]{0,200}"){0,3}>(?=[^<>\n]+</))""",  # <key>…</key>
    r"""["'],\s{0,40}(?=b?["'])|\((?=["'])""",  # ("key", "…") and setKey("…")
    rf"{_CLOSING}{_SPACES}(?:\|\|?|\?\?|は){_SPACES}",  # a table's cell, or a default
    r"(?: for \w{1,40})?(?: is| was| to)?:?[ \t]{1,40}(?:\*\*)?",  # a sentence, or a command's flag
)
_TIE = re.compile("|".join(_TIES))
_OPENING = re.compile(r"""(?:\[\s{0,40}|Secret\w{0,10}\()?[bruf]?("{3}|'{3}|["'`“「])""")
_NEXT_ITEM = re.compile(r""",\s{0,40}b?(["'])""")
_QUOTED = {
    opening: re.compile(rf"(?:[^{opening}{closing}\\\n]|\\.)*(?={closing})")
    for opening, closing in ('""', "''", "``", "“”", "「」")
}
# Without quotes, a value ends at a space, or where the next `name=` of a query or connection string starts.
_BARE = re.compile(
    r"""\$?\{+[^{}\n"']{1,80}\}+"""
    r"""|(?:(?![&;,][A-Za-z][\w .;-]{0,30}=|\)\.\w)[^\s"'`\\<\u2018-\uffff]|\\(?![nrtu"'\\]))+"""
)
_COOKIES = re.compile(r"""[\w.-]+=[^\s;"'\\]+(?:; ?[^\s;"'\\]+)*""")
_LINE_END = re.compile(rf"{_SPACES}(?:\r?\n|$|#)")


def find(text: str) -> Iterator[tuple[int, int]]:
    done = 0
    for cue, _ in _CUE.places(text):
        if cue < done or not (ending := _NAME_END.match(text, cue)):
            continue
        before = text[max(0, cue - 80) : cue]
        beginning = _matched(_NAME_BACKWARDS, before[::-1], 0, len(before))[::-1]
        name, before = beginning + ending[0], before.removesuffix(beginning)
        if (kind := kind_of(name)) and (tie := _TIE.match(text, ending.end())):
            if opening := _OPENING.match(text, tie.end()):
                places = _quoted(text, kind, tie, opening)
            else:
                places = _bare(text, kind, tie, name, before)
            for start, done in places:
                yield start, done


def _quoted(text: str, kind: Kind, tie: re.Match[str], first: re.Match[str]) -> Iterator[tuple[int, int]]:
    """The secret in quotes after the tie, or each secret of a list."""
    form = Form.LITERAL if tie.lastgroup else Form.MENTIONED
    opening: re.Match[str] | None = first
    while opening:
        start = opening.end()
        # The closing quote is missing if the text was cut.
        value = _QUOTED[opening[1][0]].match(text, start) or _BARE.match(text, start)
        # In `input("Password: ")` the quote ends a string, and what follows it is code.
        if not value or re.match(r"[,;)]?\s|\)+(?:$|[.,;])|\+\w+\+$", value[0]):
            return
        if is_secret(kind, value[0], form):
            yield _after_scheme(text, start), value.end()
        opening = _NEXT_ITEM.match(text, value.end() + 1) if first[0][0] == "[" else None


def _bare(text: str, kind: Kind, tie: re.Match[str], name: str, before: str) -> Iterator[tuple[int, int]]:
    """The secret without quotes after the tie."""
    if before.endswith(("/", ":")) and tie[0] in (":", " "):
        return  # It is a part of a path or of an ARN.
    start = _after_scheme(text, tie.end())
    reader = _COOKIES if kind is Kind.COOKIE and _COOKIES.match(text, start, start + _BARE_JUDGED) else _BARE
    value = _trimmed(_matched(reader, text, start, start + _BARE_JUDGED))
    ends_line = _LINE_END.match(text, end := start + len(value))
    is_whole_line = ends_line and not before.rpartition("\n")[2].strip(" \t-+")
    # An environment variable, a query and a connection string hold no code.
    is_setting = tie[0] == "=" and (name.isupper() or before.endswith(("?", "&", ";")))
    if is_setting or tie.lastgroup in ("element", "entry"):
        form = Form.LITERAL
    elif tie.lastgroup and (tie[0] == "=" or is_whole_line or start > tie.end()):
        form = Form.BARE
    else:
        is_flag = name.startswith("--") and (ends_line or text.startswith(" -", end))
        form = Form.BARE if is_flag else Form.MENTIONED
    if is_secret(kind, value, form):
        yield start, start + len(_trimmed(_matched(reader, text, start, len(text))))


def _after_scheme(text: str, start: int) -> int:
    scheme = SCHEME.match(text, start, start + 40)
    return scheme.end() if scheme else start


def _matched(pattern: re.Pattern[str], text: str, start: int, end: int) -> str:
    match = pattern.match(text, start, end)
    return match[0] if match else ""


def _trimmed(value: str) -> str:
    """The value without the punctuation of the sentence or the code around it."""
    unopened = "".join(closing for opening, closing in ("()", "[]", "{}") if opening not in value)
    return value.rstrip(f".,;:?>{unopened}")
