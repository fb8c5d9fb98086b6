"""Secrets that need no name: keys with a known prefix, private keys, and passwords in their usual places."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from onetree.tracing.policy.redaction import values
from onetree.tracing.policy.redaction.engine import Pattern, any_of
from onetree.tracing.policy.redaction.values import Look, is_field_secret, is_random

_KEYS = (
    r"sk-(?:ant|proj|lf|or|svcacct|admin)-[\w-]{8,}|sk-[A-Za-z0-9]{20,}",  # Anthropic, OpenAI, Langfuse
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b|(?:ABSK|bedrock-api-key-)[\w+/=]{20,}",  # AWS
    r"AIza[\w-]{30,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}",  # Google
    r"gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}",  # GitHub, GitLab
    r"(?:xox[abeprs]|xapp)-[\w-]{10,}",  # Slack
    r"[sr]k_(?:live|test)_\w{16,}|whsec_[\w+/=]{20,}",  # Stripe
    r"(?:hf_|gsk_|r8_|xai-|pplx-)[A-Za-z0-9]{30,}",  # Hugging Face, Groq, Replicate, xAI, Perplexity
    r"(?:lsv2_|pcsk_|tvly-)[\w-]{30,}",  # LangSmith, Pinecone, Tavily
    r"npm_[A-Za-z0-9]{30,}|pypi-AgE[\w-]{20,}|dckr_pat_[\w-]{20,}",  # npm, PyPI, Docker
    r"(?:dapi|dop_v1_|shpat_)[0-9a-f]{32,}",  # Databricks, DigitalOcean, Shopify
    r"SG\.[\w-]{22}\.[\w-]{20,}|hvs\.[\w-]{20,}|AGE-SECRET-KEY-1\w{20,}",  # SendGrid, Vault, age
    r"eyJ[\w-]{8,}(?:\.[\w-]+){1,4}",  # JWT
)
_COMMANDS = r"mysql\w*|mariadb\w*|mongo\w*|redis-cli|sqlcmd|ldap\w+|mosquitto_\w+|ipmitool|unzip|zip|7z|login"
_GAP = r"""[\s"',]*"""  # A command may be written as a list.
_UP_TO_FLAG = r"[\s',]+(?:[^\s|;&]+\s+){0,12}?'?"
_ARGUMENT = r"""(\S*[^\s"'`,)\]])"""
_NO_PORT = r"""(\S*[A-Za-z](?:\S*[^\s"'`,)\]])?)"""
_IN_QUOTES = r"""["']((?:[^"'\n]|["'][^\s,;)"'])+)"""
_MADE_UP = r"[A-Z][A-Za-z0-9]{3,}[a-z]\d{2,}[!@#$%^&*]+|[A-Z][A-Za-z]*[!@$][A-Za-z]+\d{2,}[!@#$%^&*]*"
# Names of projects and products, such as tokenizers and keyboard, are in links too.
_IN_LINKS = (
    r"[\w-]*(?i:(?:token|secret|password|reset|invite)s?|webhook\w*)(?:[A-Z_-][\w-]*)?"
    r"|(?:[\w-]*[_-]|api)?(?i:key|hook)s?"
)
_PARAMETER = r"(?i:key|appid|code|sig|(?:x-\w+-)?signature)=([\w.~+/=%-]{8,})"
_COOKIE = r"""[\w.-]+=[^\s"';\\]*"""
_is_password = partial(is_field_secret, "password")


def _looks(least: Look) -> Callable[[str], bool]:
    return lambda value: values.look_of(value) >= least


def _is_random_token(value: str) -> bool:
    return is_random(value) and is_field_secret("token", value)


# Each shape has a judge, which has the last word on the match, or on its group if it has one.
_SHAPES: dict[Pattern, Callable[[str], bool]] = {
    Pattern(rf"\b(?:{'|'.join(_KEYS)})"): lambda key: not values.is_placeholder(key),
    # Many services that are not listed start their keys with a word that says so.
    Pattern(r"\b(?:\w+[_-])?(?:sk|key|api|pat|token|secret)[_-](?:[a-z]+_)?[^\W_]{24,}"): _looks(Look.KEY),
    # A password such as Tulip2026! reads like the end of a sentence, except in quotes or beside a flag.
    Pattern(rf"""["'`]({_MADE_UP})["'`]"""): _looks(Look.STRONG),
    Pattern(rf" ({_MADE_UP}) (?:--?|/)[a-z]"): _looks(Look.STRONG),
    Pattern(rf" (?:--?|/)\w[\w-]*[ =:]({_MADE_UP})(?:$|\s)"): _looks(Look.STRONG),
    # Addresses: a token in place of the user, a signed URL, a link to reset a password, and webhooks.
    Pattern(r"://(\w{20,})@"): is_random,
    Pattern(rf"(?m)(?:^|[?&;\x22]){_PARAMETER}"): _is_random_token,
    Pattern(rf"/(?:{_IN_LINKS})/(?:[\w@-]+/)??(\w[\w-]{{19,}})"): _looks(Look.KEY),
    Pattern(r"/services/T\w+/B\w+/([\w-]{16,})|\d{8,}:AA[\w-]{24,}"): is_random,
    # Every cookie of a header, since any of them may hold the session.
    Pattern(rf"(?i:cookie): ?({_COOKIE}(?:; ?{_COOKIE})*)"): partial(is_field_secret, "cookie"),
    # Databases: Go's address, Oracle's, and a line of .pgpass.
    Pattern(r"\w:([^\s:]+)@tcp\("): _is_password,
    Pattern(r"(?:jdbc:oracle:\w+:|sqlplus )\w+/(\S+)@"): _is_password,
    Pattern(r"(?m)^[\w.*-]+:(?:[56]\d{3}|\*):[\w*-]+:[\w.@-]+:(\S+)"): _is_password,
    # Commands and calls.
    Pattern(rf"[\s'\x22](?:-u|-U|--user)[=\s']{_GAP}[\w.@-]*[:%]{_ARGUMENT}"): _looks(Look.WEAK),
    Pattern(rf"\b(?:{_COMMANDS}){_UP_TO_FLAG}-[pPaw]{_GAP}{_NO_PORT}"): _looks(Look.WEAK),
    Pattern(r"""\w:([^\s"']+)["']? ?\| ?(?:sudo )?chpasswd"""): _is_password,
    Pattern(r"IDENTIFIED BY (\w[^\s;]*)"): _is_password,
    Pattern(rf"""(?i:connect|connection|PDO)\([^(),]+, ?["']\w+["'], ?{_IN_QUOTES}"""): _looks(Look.WEAK),
    Pattern(rf"sshpass{_GAP}-p{_GAP}{_ARGUMENT}"): _is_password,
    Pattern(rf"(?i:sshpass -p|identified (?:with \w+ )?by|-SecureString) {_IN_QUOTES}"): _is_password,
    Pattern(rf"""(?:auth ?= ?|Auth|\.login)\(["']\S+["'], ?{_IN_QUOTES}"""): _is_password,
    Pattern(rf"""\b(?:admin|root)(?:["'], ?["']| / |:){_ARGUMENT}"""): _looks(Look.STRONG),
}

_LOGIN = re.compile(
    r"""://[^\s/:?\#"']*:                   # The user may be an email address.
    (?!\d{2,5}[/?\#,"'])                    # A port is no password.
    (?: (\S{1,256}?)@                       # A password may hold any sign. It ends at the @ before a host,
        (?=[a-z0-9-]+(?:\.[a-z0-9-]+)+(?![^/:?\s"',;)]) | [a-z]{2,}(?::\d+|/[a-z]{3}))
      | (\S{1,256}|[\w+/=%.-]+)@            # or else at the last one.
    )""",
    re.VERBOSE,
)
_KEY_HEADER = r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
# Between two lines of a key there may be headers, line numbers, quotes or the signs of a diff.
_BETWEEN_LINES = r"(?:(?!-----).){0,80}?(?<!\\)"
_LAST_LINE = r"(?:.{0,80}?(?=(?:\\n|[^\w/=]){0,20}-----END))?"
_PRIVATE_KEY = re.compile(
    rf"(?s){_KEY_HEADER}{_BETWEEN_LINES}([A-Za-z0-9+/=]{{20,}}(?:{_BETWEEN_LINES}[A-Za-z0-9+/=]{{16,}})*{_LAST_LINE})"
)

CUE = any_of(Pattern(_KEY_HEADER), Pattern(r"""://[^\s/:?#"']*:\S+@"""), *_SHAPES)


def find(text: str) -> Iterator[tuple[int, int]]:
    if not CUE.is_in(text):
        return
    for pattern, judge in _SHAPES.items():
        for start, end in pattern.places(text):
            if judge(text[start:end][: values.JUDGED]):
                yield start, end
    for login in _LOGIN.finditer(text):
        if _is_password(login[login.lastindex or 0]):
            yield login.span(login.lastindex or 0)
    for key in _PRIVATE_KEY.finditer(text):
        yield key.span(1)
