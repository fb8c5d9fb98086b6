"""Secrets that need no name: keys with a known prefix, private keys, and passwords in their usual places."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from onetree.tracing.policy.redaction.engine import Pattern, any_of
from onetree.tracing.policy.redaction.values import (
    JUDGED,
    Look,
    is_field_secret,
    is_placeholder,
    is_random,
    look_of,
)

# A key may touch the last letter of an escape, of a colour code or of a percent-encoded character.
_START = r"(?:\b|\\[nrt]|\\u[0-9a-fA-F]{4}|\[[0-9;]*m|%[0-9A-F]{2})"
_QUOTE = "[\"']"
_ARGUMENT = r"""(\S*[^\s"'`,)\]])"""
_IN_QUOTES = r"""["']((?:[^"'\n]|["'][^\s,;)"'])+)"""
_COOKIE = r"""[\w.-]+=[^\s"';\\]*"""
_COMMANDS = r"mysql\w*|mariadb\w*|mongo\w*|redis-cli|sqlcmd|ldap\w+|mosquitto_\w+|ipmitool|unzip|zip|7z|login"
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


def _shape(source: str, judge: Callable[[str], bool]) -> Pattern:
    """Where the pattern's group matches, `judge` has the last word."""
    return Pattern(source, lambda text, start, end: judge(text[start:end][:JUDGED]))


def _is_real(value: str) -> bool:
    return not is_placeholder(value)


def _looks(least: Look) -> Callable[[str], bool]:
    return lambda value: look_of(value) >= least


def _is_random_token(value: str) -> bool:
    return is_random(value) and is_field_secret("token", value)


def _is_given_password(value: str) -> bool:
    return is_field_secret("password", value)


_SHAPES = [
    # Keys. Many services that are not listed start theirs with a word that says so.
    _shape(rf"{_START}({'|'.join(_KEYS)})", _is_real),
    _shape(rf"{_START}(eyJ[\w-]{{8,}}(?:\.[\w-]+){{1,4}})", _is_real),
    _shape(r"\b((?:\w+[_-])?(?:sk|key|api|pat|token|secret)[_-](?:[a-z]+_)?[^\W_]{24,})", _looks(Look.KEY)),
    # Addresses: a token in place of the user, a signed URL, a link to reset a password, and webhooks.
    _shape(r"://(\w{20,})@", is_random),
    _shape(
        r"(?:^|[?&;\x22])(?i:key|appid|code|sig|(?:x-\w+-)?signature)=([\w.~+/=%-]{8,})", _is_random_token
    ),
    _shape(r"/[\w-]*(?:token|secret|password|reset)[\w-]*/(\w[\w-]{23,})", _looks(Look.KEY)),
    _shape(r"(?:/services/T\w+/B\w+/|/webhooks/\d+/|\d{8}:AA)([\w-]{24,})", is_random),
    # Every cookie of a header, since any of them may hold the session.
    _shape(rf"(?i:cookie): ?({_COOKIE}(?:; ?{_COOKIE})*)", partial(is_field_secret, "cookie")),
    # Databases: Go's address, Oracle's, and a line of .pgpass.
    _shape(r"\w:([^\s:]+)@tcp\(", _is_given_password),
    _shape(r"(?:jdbc:oracle:\w+:|sqlplus )\w+/(\S+)@", _is_given_password),
    _shape(r"(?m)^[\w.*-]+:(?:[56]\d{3}|\*):[\w*-]+:[\w.@-]+:(\S+)", _is_given_password),
    # Commands and calls.
    _shape(rf"[ '](?:-u|-U|--user)(?:[ =]|', ){_QUOTE}?[\w.@-]*[:%]{_ARGUMENT}", _looks(Look.WEAK)),
    _shape(rf"\b(?:{_COMMANDS}) (?:[^\s|;&]+ ){{0,12}}?-[pPaw] ?{_QUOTE}?{_ARGUMENT}", _looks(Look.WEAK)),
    _shape(rf"sshpass -p ?{_QUOTE}?{_ARGUMENT}", _is_given_password),
    _shape(rf"(?i:sshpass -p|identified (?:with \w+ )?by|-SecureString) {_IN_QUOTES}", _is_given_password),
    _shape(rf"(?:auth ?= ?|Auth|\.login)\({_QUOTE}\S+{_QUOTE}, ?{_IN_QUOTES}", _is_given_password),
    _shape(rf"\b(?:admin|root)(?:{_QUOTE}, ?{_QUOTE}| / |:){_ARGUMENT}", _looks(Look.STRONG)),
]

_LOGIN = Pattern(r"""://[^\s/:?#"']*:\S+@""")
_LOGIN_PARTS = re.compile(
    r"""://[^\s/:?\#"']*:                   # The user may be an email address.
    (?!\d{2,5}[/?\#,"'])                    # A port is no password.
    (?: (\S{1,256}?)@                       # A password may hold any sign. It ends at the @ before a host,
        (?=[a-z0-9-]+(?:\.[a-z0-9-]+)+(?![^/:?\s"',;)]) | [a-z]{2,}(?::\d+|/[a-z]{3}))
      | (\S{1,256}|[\w+/=%.-]+)@            # or else at the last one.
    )""",
    re.VERBOSE,
)

PRIVATE_KEY = r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_PRIVATE_KEY = Pattern(PRIVATE_KEY)
# Between two lines of a key there may be headers, line numbers, quotes or the signs of a diff.
_NEXT_LINE = re.compile(r"(?s)(.{0,80}?)(?:-----(?:END|BEGIN)|(?<!\\)([A-Za-z0-9+/=]{16,}))")
_SHORT_LINE = re.compile(r"(?<!\\)(?!\d+\s)[A-Za-z0-9+/=]{4,}")

CUE = any_of(_PRIVATE_KEY, _LOGIN, *_SHAPES)


def find(text: str) -> Iterator[tuple[int, int]]:
    if not CUE.is_in(text):
        return
    for pattern in _SHAPES:
        yield from pattern.places(text)
    for login in _LOGIN_PARTS.finditer(text):
        group = login.lastindex or 0
        if _is_given_password(login[group]):
            yield login.span(group)
    for _, end in _PRIVATE_KEY.places(text):
        yield from _private_key(text, end)


def _private_key(text: str, position: int) -> list[tuple[int, int]]:
    """The lines of the key whose header ends at `position`. They are one place, unless quotes part them."""
    places: list[tuple[int, int]] = []

    def add(start: int, end: int) -> None:
        if places and not re.search("[\"']", text[places[-1][1] : start]):
            start = places.pop()[0]
        places.append((start, end))

    while True:
        line = _NEXT_LINE.match(text, position)
        if not line:
            break
        if not line[2]:
            for short in _SHORT_LINE.finditer(text, *line.span(1)) if places else ():
                add(*short.span())
            break
        if len(line[2]) < 40 and not is_random(line[2]) and not places:
            break
        add(*line.span(2))
        position = line.end()
    return places
