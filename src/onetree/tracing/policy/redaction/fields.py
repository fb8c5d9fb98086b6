"""Takes the whole value of a field that is named as a credential, in settings, code, commands and tables.

Such a value need not look like a secret. So the work here is to find where it starts and where it ends.
"""

import re
from collections.abc import Iterator

from onetree.tracing.policy.redaction.names import Kind, Mention
from onetree.tracing.policy.redaction.values import JUDGED, SCHEME, Look, is_code, is_field_secret, look_of

# What stands between a name and its value.
_TIE = re.compile(
    r"""(?: ["'`\]*]{0,3}
            (?: (?::\ ?[\w&.\[\]|\ ]{1,40}?|\ string)(?=\ ?=\ ?[bru]?["'`S])      # key: str = "…"
              | ,?\s{1,40}["']?(?i:value)["']? )?                                 # name: KEY, value: …
            [\ \t\u3000]{0,40}+ (?:=>|[:?]=|(?:===?|<-)(?=\ )|[=:：＝】]|>(?=[^<\n]{1,200}+</))
            (?:\*\*\ |\ [|>]-?\r?\n)? [\ \t\u3000]{0,40}+                         # bold type, a block of YAML
          | (?P<flag>\ (?=[^\s"'-]\S{0,100}+(?:\ -|\ ?\\?\r?\n|$)))               # --password … --next
          | (?P<argument>["'],\ ?(?=["']))                                        # define("PASSWORD", "…")
          | (?:\(|(?:\ (?:is|to|or|\|\||\?\?))?\ |[はを]、?|(?=「))               # the password is "…"
            (?=(?:\[|SecretStr\()?[bruf]?["'“「]) )
        (?: (?:\[\s{0,40}|Secret\w{0,10}\()? [bruf]? (?P<quote>"{3}|'{3}|["'`“「]) )?""",
    re.VERBOSE,
)
# A password may hold a quote. The closing one is followed by a space, or by signs and then a word or a quote.
_CLOSES = (
    r"""(?:["'`,;.:)\]}>/?*|+&]{0,20}(?:[^!-~]|$|\\[nrt"])"""
    r"""|[,;.:)\]}>&+]{1,20}(?:["'<{]|[A-Za-z_]{2,40}[=:("]))"""
)
# A long value is a key, which holds no quote. The closing one is missing if the text was cut.
_QUOTED = {
    opening: re.compile(rf"(?:\\.|[^\n\\]){{0,{JUDGED}}}?(?={closing}{_CLOSES})|[^\n{closing}]*")
    for opening, closing in ('""', "''", "``", "“”", "「」")
}
# A value without quotes ends at a space, at the next pair of a query, or at a closing tag.
_END = (
    r"[\s\u2018-\uffff]|[&;,](?:[a-z_]{2}|[A-Z][a-z]{2}|X-)[\w.-]{0,30}=|;[A-Z][a-z]{3,}(?!\S)|&[a-z]=|&amp;"
    r"|</[\w:-]+>"
)
# If the field stands in a string, as in curl -H "token: …", it ends with that string too.
_ENDS = {"": re.compile(_END)} | {quote: re.compile(rf"""{_END}|{quote}|\\[nrt"']""") for quote in "\"'`"}
_LINE_START = re.compile(r"\W*(?:export |set |ENV )?[\w.]*")
_LINE_END = re.compile(r"[ \t]{0,40}(?:\r?\n|$|#)")
# Words up to the end of the line are a passphrase, unless they read as a parameter's description.
_PASSPHRASE = re.compile(
    r"(?a)(?=[a-z]+ |[A-Za-z]+ [\w ]{0,60}\d)(?:(?!(?:the|an?|to|of|for|if|is|or|with) )\w+ ){1,24}\w+"
    r"""(?=[\r\n"']|$)"""
)
_GAPS = [re.compile(gap) for gap in (r"[|│]", r"\t", r",", r";", r" {2,}")]
_END_OF_CELL = re.compile(r"""["'*`]*(?: ?[|│\t,;(\r\n]|  )""")
_LINE = re.compile(r".*\n?")


def find(text: str, mentions: list[Mention]) -> Iterator[tuple[int, int]]:
    done = 0
    for name_start, name_end, name, kind in mentions:
        tie = _TIE.match(text, name_end)
        if not tie or name_start < done:
            continue
        # A space or a comma ties a value only to a flag or a constant. After other names it is a sentence's.
        if not name.startswith("--") and (tie["flag"] or (tie["argument"] and not name.isupper())):
            continue
        line = text[max(0, name_start - 200) : name_start].rpartition("\n")[2]
        if tie["quote"]:
            value = _quoted(text, tie, line)
        else:
            value = _bare(text, tie, line, name, kind)
        if is_field_secret(name, value):
            scheme = SCHEME.match(value)
            done = tie.end() + len(value)
            yield tie.end() + (scheme.end() if scheme else 0), done


def _quoted(text: str, tie: re.Match[str], line: str) -> str:
    quote = tie["quote"][0]
    found = _QUOTED[quote].match(text, tie.end())
    ends_string = (line + tie[0]).count(quote) % 2 == 0  # as in input("Password: ")
    if not found or (ends_string and found[0].startswith((" ", ",", ";", ")", "+"))):
        return ""
    return found[0]


def _bare(text: str, tie: re.Match[str], line: str, name: str, kind: Kind) -> str:
    if line.endswith("/") or (line.endswith(":") and "arn:" in line.rpartition(" ")[2]):
        return ""
    passphrase = kind is Kind.PASSWORD and _PASSPHRASE.match(text, tie.end())
    stands_first = _LINE_START.fullmatch(line) or line.endswith(('"', "'"))
    if passphrase and stands_first and is_field_secret(name, passphrase[0]):
        return passphrase[0]
    scheme = SCHEME.match(text, tie.end())
    start = scheme.end() if scheme else tie.end()
    ending = _ENDS[next((quote for quote in "\"'`" if (line + tie[0]).count(quote) % 2), "")]
    end = ending.search(text, start, start + JUDGED)
    value = text[start : end.start() if end else start + JUDGED]
    trimmed = _without_punctuation(value)

    # An environment variable, a query, a connection string and XML hold no code.
    is_setting = tie[0] == ">" or (tie[0] == "=" and (name.isupper() or line.endswith(("?", "&", ";"))))
    if not is_setting and is_code(trimmed):
        return ""
    # A sentence has colons too, as in "Your password: keep it safe". There, a plain word is no value.
    ends_line = _LINE_END.match(text, start + len(value))
    is_sure = tie[0] in ("=", ">", '">', " ") or scheme or ends_line or value.endswith((",", ";", "}"))
    if not is_sure and look_of(trimmed) < Look.WEAK:
        return ""
    if not is_field_secret(name, text[tie.end() : start] + trimmed):
        return ""
    if len(value) == JUDGED:
        end = ending.search(text, start)
        return text[tie.end() : end.start() if end else None]
    if ends_line and _LINE_START.fullmatch(line) and not value.endswith((",", ";")):
        trimmed = value  # On a line of its own, the signs at its end are the password's too.
    return text[tie.end() : start] + trimmed


def _without_punctuation(value: str) -> str:
    """The value without the punctuation of the sentence or the code around it."""
    if value.endswith("...") or value[-1:].isalnum():
        return value
    unopened = "".join(closing for opening, closing in ("()", "[]", "{}", "<>") if opening not in value)
    return value.rstrip(f".,;:?{unopened}")


def in_columns(text: str, mentions: list[Mention]) -> Iterator[tuple[int, int]]:
    """In a table, the heading of a column names each of its cells."""
    done = 0
    for name_start, name_end, *_ in mentions:
        if name_start < done or not _END_OF_CELL.match(text, name_end):
            continue
        lines = _LINE.finditer(text, text.rfind("\n", 0, name_start) + 1)
        heading = next(lines)
        done = heading.end()
        gap = next((gap for gap in _GAPS if gap.search(heading[0].strip())), None)
        if not gap or re.search("[=:{]", heading[0]):
            continue
        names = gap.split(heading[0].strip("\r\n"))
        # In a table of accounts, even a plain word is a password. Code has lists of such names too.
        is_of_accounts = ", " not in heading[0] and re.search(r"(?i)user|login|email", heading[0])
        for row in lines:
            cells = [cell.strip(" \r\n\"'`") for cell in gap.split(row[0])]
            if len(cells) != len(names) and not re.fullmatch(r"\W{4,}", row[0]):  # A rule is passed over.
                break
            for name, cell in zip(names, cells, strict=False):
                done = text.index(cell, done) + len(cell)
                if is_field_secret(name, cell) and (is_of_accounts or look_of(cell[:JUDGED]) >= Look.WEAK):
                    yield done - len(cell), done
            done = row.end()
