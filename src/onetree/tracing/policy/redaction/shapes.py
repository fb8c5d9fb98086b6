"""Secrets that need no name: keys with a known prefix, private keys, and passwords in their usual places."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from onetree.tracing.policy.redaction.engine import Pattern, any_of
from onetree.tracing.policy.redaction.names import Kind
from onetree.tracing.policy.redaction.values import JUDGED, Form, is_placeholder, is_random, is_secret

# A key may touch the last letter of an escape, of a colour code or of a percent-encoded character.
_START = r"(?:\b|\\[nrt]|\\u[0-9a-fA-F]{4}|\[[0-9;]*m|%[0-9A-F]{2})"
_QUOTE = r"""\\*["']"""
_UNQUOTED = r"""[^\s"'\\]+"""
_SLASH = r"\\*/"
_KEYS = (
    r"sk-(?:ant|proj|lf|or|svcacct|admin)-[\w-]{8,}|sk-[A-Za-z0-9]{20,}",  # Anthropic, OpenAI, Langfuse
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b|(?:ABSK|bedrock-api-key-)[\w+/=]{20,}",  # AWS
    r"AIza[\w-]{35}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}",  # Google
    r"gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}",  # GitHub, GitLab
    r"(?:xox[abeprs]|xapp)-[\w-]{10,}",  # Slack
    r"[sr]k_(?:live|test)_\w{16,}|whsec_[\w+/=]{20,}",  # Stripe
    r"(?:hf_|gsk_|r8_|xai-|pplx-)[A-Za-z0-9]{30,}",  # Hugging Face, Groq, Replicate, xAI, Perplexity
    r"(?:lsv2_|pcsk_|tvly-)[\w-]{30,}",  # LangSmith, Pinecone, Tavily
    r"npm_[A-Za-z0-9]{36}|pypi-AgE[\w-]{20,}|dckr_pat_[\w-]{20,}",  # npm, PyPI, Docker
    r"(?:dapi|dop_v1_|shpat_)[0-9a-f]{32,}",  # Databricks, DigitalOcean, Shopify
    r"SG\.[\w-]{22}\.[\w-]{20,}|hvs\.[\w-]{20,}|AGE-SECRET-KEY-1\w{20,}",  # SendGrid, Vault, age
)


def _is_real(value: str) -> bool:
    return not is_placeholder(value[:JUDGED])


_is_password = partial(is_secret, Kind.PASSWORD)
# Where a pattern's group matches, the function beside it has the last word.
_SHAPES: list[tuple[Pattern, Callable[[str], bool]]] = [
    (Pattern(source), judge)
    for source, judge in (
        (rf"{_START}({'|'.join(_KEYS)})", _is_real),
        (rf"{_START}(eyJ[\w-]{{8,}}(?:\.[\w-]+){{0,4}})", lambda jwt: "." in jwt and _is_real(jwt)),
        # In a URL, the user may be an e-mail address, and the password may hold an @. A port is no password.
        (
            rf""":{_SLASH}{_SLASH}[^\s/:?#"'\\]*:"""
            r"""((?:[^\s/"'\\\d]|\d+[^\s/?#,"'\\\d])[^\s/"'\\]*|\d+)@""",
            _is_password,
        ),
        (rf":{_SLASH}{_SLASH}(\w{{20,}})@", is_random),  # a token in place of the user
        (r"""\w:([^\s:"'\\]+)@tcp\(""", _is_password),  # Go's address of a database
        (
            r"(?:[?&;]|\\u0026)(?i:key|code|sig|(?:x-amz-|x-goog-)?signature)=([\w.~+/=%-]{8,})",
            lambda value: is_random(value) and is_secret(Kind.TOKEN, value),
        ),
        (  # the addresses of Slack's and Discord's webhooks and of Telegram's bots
            rf"(?:/services{_SLASH}T\w+{_SLASH}B\w+{_SLASH}|/webhooks{_SLASH}\d+{_SLASH}|\d{{8}}:AA)([\w-]{{24,}})",
            is_random,
        ),
        (
            rf"(?: (?:-u|--user)[ =](?:{_QUOTE})?[\w.@-]*:"
            rf"|\bmysql\w* (?:[\w=.-]+ ){{0,8}}?-p(?:{_QUOTE})?)({_UNQUOTED})",
            lambda value: not value.isdigit() and is_secret(Kind.PASSWORD, value, Form.MENTIONED),
        ),
        (
            rf"(?:sshpass -p ?(?:{_QUOTE})?|(?i:identified by) {_QUOTE}"
            rf"|(?:auth ?= ?|BasicAuth)\({_QUOTE}{_UNQUOTED}{_QUOTE}, ?{_QUOTE})({_UNQUOTED})",
            _is_password,
        ),
    )
]

PRIVATE_KEY = r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_PRIVATE_KEY = Pattern(PRIVATE_KEY)
# Between two lines of a key there may be headers, line numbers, quotes or the signs of a diff.
_NEXT_LINE = re.compile(r"(?s)(.{0,80}?)(?:-----(?:END|BEGIN)|(?<!\\)([A-Za-z0-9+/=]{16,}))")
_SHORT_LINE = re.compile(r"(?<!\\)(?!\d+\s)[A-Za-z0-9+/=]{4,}")

CUE = any_of(_PRIVATE_KEY, *(pattern for pattern, _ in _SHAPES))


def find(text: str) -> Iterator[tuple[int, int]]:
    if not CUE.is_in(text):
        return
    for pattern, judge in _SHAPES:
        yield from ((start, end) for start, end in pattern.places(text) if judge(text[start:end]))
    for _, end in _PRIVATE_KEY.places(text):
        yield from _private_key(text, end)


def _private_key(text: str, position: int) -> list[tuple[int, int]]:
    """The lines of the key whose header ends at `position`. They are one place, unless quotes part them."""
    places: list[tuple[int, int]] = []

    def add(start: int, end: int) -> None:
        if places and not re.search("[\"']", text[places[-1][1] : start]):
            start = places.pop()[0]
        places.append((start, end))

    while line := _NEXT_LINE.match(text, position):
        if not line[2]:
            for short in _SHORT_LINE.finditer(text, *line.span(1)) if places else ():
                add(*short.span())
            break
        if len(line[2]) < 40 and not is_random(line[2]) and not places:
            break
        add(*line.span(2))
        position = line.end()
    return places
