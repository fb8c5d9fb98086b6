"""Takes the whole value of a field that is named as a credential, in settings, code, commands and logs.

Such a value need not look like a secret. So the work here is to find where it starts and where it ends.
"""

import re
from collections.abc import Iterator

from onetree.tracing.policy.redaction import values
from onetree.tracing.policy.redaction.names import Kind, Mention

_SPACE = r"[ \t\u3000]{0,40}"
_TYPE = r"""(?:: ?[\w&.\[\]| ]{1,40}?| string)(?= ?= ?[bru]?["'`S])"""  # key: str = "…"
_ENTRY = r""",?\s{1,40}["']?(?i:value)["']?"""  # name: KEY, value: …
_SIGN = r"(?:=>|:=|===?(?= )|[=:：＝】]|>(?=[^<>\n]+</))"
_AFTER_SIGN = r"(?:\*\* | [|>]-?\r?\n)?"  # the end of bold type, or a block of YAML
_ASSIGNMENT = re.compile(rf"""["'`\]*]{{0,3}}(?:{_TYPE}|{_ENTRY})?{_SPACE}{_SIGN}{_AFTER_SIGN}{_SPACE}""")
# After a flag, a space is the sign if the value is last or another flag follows. In a sentence it is not.
_AFTER_FLAG = re.compile(r" (?=[^\s-]\S{0,256}(?: -| ?\\?\r?\n|$))")
# A value in quotes needs no sign: setPassword("…"), PASSWORD '…', the password is "…".
_BEFORE_QUOTES = re.compile(r"""\(|(?: is| to)? |[はを]、?""")
_NEXT_ARGUMENT = re.compile(r"""["'], ?""")  # define("DB_PASSWORD", "…") and ['--password', '…']
_OPENING = re.compile(r"""(?:\[\s{0,40}|Secret\w{0,10}\()?[bruf]?("{3}|'{3}|["'`“「])""")
# A password may hold a quote. The closing one is followed by a space, or by signs and then a word or a quote.
_AFTER_QUOTE = r"""["'`,;.:)\]}>/?*|+&]*(?:[^!-~]|$|\\[nrt"])|[,;.:)\]}>&+]+(?:["'<{]|[A-Za-z_]{2,}[=:("])"""
_QUOTED = {
    opening: re.compile(rf"(?:\\.|[^\n\\])*?(?={closing}(?:{_AFTER_QUOTE}))")
    for opening, closing in ('""', "''", "``", "“”", "「」")
}
_TO_NEXT_QUOTE = re.compile(r"""[^\n"'`“”「」]*""")
_BARE = re.compile(r"\$?\{\{? [^{}\n]{1,80}\}\}?|[^\s\u2018-\uffff]*")
# Where a value without quotes ends before the next space: at the next pair of a query, or at a closing tag.
_NEXT_PAIR = re.compile(
    r"[&;,](?:[a-z_]{2}|[A-Z][a-z]{2}|X-)[\w.-]{0,30}=|;[A-Z][a-z]{3,}$|&[a-z]=|&amp;|</[\w:-]+>"
)
# Words up to the end of the line are a passphrase, unless they read as a parameter's description.
_PASSPHRASE = re.compile(
    r"(?=[a-z]+ )(?:(?!(?:the|an?|to|of|for|if|is|or|\w*password) )\w+ ){1,24}\w+(?=\r?\n|$)"
)
_LINE_END = re.compile(rf"{_SPACE}(?:\r?\n|$|#)")


def find(text: str, mentions: list[Mention]) -> Iterator[tuple[int, int]]:
    done = 0
    for mention in mentions:
        if mention.start < done:
            continue
        place = _value_after(text, mention)
        if place:
            start, done = place
            scheme = values.SCHEME.match(text, start, done)
            yield (scheme.end() if scheme else start), done


def _value_after(text: str, mention: Mention) -> tuple[int, int] | None:
    assignment = _ASSIGNMENT.match(text, mention.end)
    if not assignment and mention.name.startswith("--"):
        assignment = _AFTER_FLAG.match(text, mention.end)
    tie = assignment or _BEFORE_QUOTES.match(text, mention.end)
    if not tie and (mention.name.isupper() or mention.name.startswith("--")):
        tie = _NEXT_ARGUMENT.match(text, mention.end)
    if not tie:
        return None
    opening = _OPENING.match(text, tie.end())
    if not (opening or assignment):
        return None
    line = text[max(0, mention.start - 200) : mention.start].rpartition("\n")[2]
    # The quote, if any, of a string that the whole field stands in, as in curl -H "token: …".
    signs = line + tie[0]
    around = "".join(quote for quote in "\"'`" if signs.count(quote) % 2)
    if opening and (assignment or opening[1] != "`"):  # In a sentence, backticks mark a name in code.
        return _quoted(text, mention, opening, around)
    if assignment:
        return _bare(text, mention, assignment, line, around)
    return None


def _quoted(text: str, mention: Mention, opening: re.Match[str], around: str) -> tuple[int, int] | None:
    quote = opening[1][0]
    start = opening.end()
    if quote in around and re.match(r"[\s,;)+]|$", text[start : start + 1]):
        return None  # In input("Password: ") the quote ends a string.
    # A long value is a key, which holds no quote. The closing one is missing if the text was cut.
    value = _QUOTED[quote].match(text, start, start + values.JUDGED) or _TO_NEXT_QUOTE.match(text, start)
    if value and values.is_field_secret(mention.name, value[0]):
        return value.span()
    return None


def _bare(text: str, mention: Mention, tie: re.Match[str], line: str, around: str) -> tuple[int, int] | None:
    if line.endswith("/") or (line.endswith(":") and "arn:" in line.rpartition(" ")[2]):
        return None
    scheme = values.SCHEME.match(text, tie.end())
    start = scheme.end() if scheme else tie.end()
    starts_line = not re.sub(r"^\W*(?:export |set |ENV )?[\w.]*", "", line)
    # An environment variable, a query, a connection string and XML hold no code.
    is_setting = tie[0] == ">" or (
        tie[0] == "=" and (mention.name.isupper() or line.endswith(("?", "&", ";")))
    )

    value = _bare_value(text, start, start + values.JUDGED, around)
    ends_line = bool(_LINE_END.match(text, start + len(value)))
    passphrase = _PASSPHRASE.match(text, start)
    if starts_line and passphrase and mention.kind is Kind.PASSWORD:
        value = passphrase[0]
        ends_line = True
    trimmed = _without_punctuation(value)
    if values.is_code(trimmed) and not is_setting:
        return None
    if not values.is_field_secret(mention.name, text[tie.end() : start] + trimmed):
        return None
    # A sentence has colons too, as in "Your password: keep it safe". There, a plain word is no value.
    is_last = ends_line or value.endswith((",", ";", "}"))
    is_sure = tie[0] in ("=", ">", " ") or scheme or is_last
    if not is_sure and values.look_of(trimmed) < values.Look.WEAK:
        return None

    if len(value) == values.JUDGED:
        return start, start + len(_bare_value(text, start, len(text), around))
    if starts_line and ends_line and not value.endswith((",", ";")):
        return start, start + len(value)
    return start, start + len(trimmed)


def _bare_value(text: str, start: int, limit: int, around: str) -> str:
    found = _BARE.match(text, start, limit)
    value = found[0] if found else ""
    if around:
        value = re.split(rf"[{around}]|\\[nrt\"']", value)[0]
    return _NEXT_PAIR.split(value)[0]


def _without_punctuation(value: str) -> str:
    """The value without the punctuation of the sentence or the code around it."""
    unopened = "".join(closing for opening, closing in ("()", "[]", "{}", "<>") if opening not in value)
    if value.endswith("..."):
        return value
    return value.rstrip(f".,;:?{unopened}")
