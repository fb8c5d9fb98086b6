"""How much a value looks like a secret. One that reads as a placeholder, a path or code does not."""

import re
from enum import IntEnum
from functools import lru_cache

from onetree.tracing.policy.redaction.names import ANY_WORD, Kind, kind_of, words_of

JUDGED = 100
"""A value is judged by this many characters from its start."""
SCHEME = re.compile(r"(?i:bearer|basic|token|apikey|bot|digest|negotiate|ntlm|aws4-hmac-sha256)(?: +|%20)")
"""What comes before the credential in an `Authorization` header."""


class Look(IntEnum):
    PLAIN = 0  # A word, a placeholder, a path or code.
    NUMBER = 1  # Four digits or more.
    WEAK = 2  # Letters with a digit or a sign, as in tulip42.
    STRONG = 3  # The three sorts of characters that most services ask for, as in Tulip2026.
    RANDOM = 4
    UUID = 5
    KEY = 6  # Random and long.


# A value made of nothing but such words is a type, a constant, a label or a stand-in.
COMMON_WORD = re.compile(
    rf"{ANY_WORD}|an?|the|my|some|new|old|no|not|yes|on|off|or|and|to|of|in|me|[xsv]|api|apikey|access|tokens"
    "|refresh|session|client|private|public|user|username|name|id|db|value|string|str|bytes|int|bool|boolean"
    "|any|object|text|none|null|nil|undefined|true|false|empty|unset|set|needed|required|optional|default"
    "|missing|invalid|unknown|hidden|masked|enabled|disabled|read|write|include|omit|same|origin|basic|header"
    "|authentication|self|args|config|settings|env|get|request|change|changeme|todo|await|foo|bar|aws"
    "|here|insert|replace|dummy|fake|sample"
)
_STAND_IN = re.compile(
    r"\.\.\.|…|\*\*\*|•••|x{5}|X{5}"
    r"|(?i:redacted|scrubbed|example(?!\d)|placeholder|your(?:[ _-]|key|api|secret))"
)
_TEMPLATE = re.compile(
    r"<[^<>]*>|\[[^\[\]]*\]|.*\{[^{}]*\}.*|\$[({].*|\$[A-Za-z_]+|%\w+%|%\(\w+\)s|[A-Z]+(?:_[A-Z]+\d?)+"
)
# A label or an error text, or anything in Japanese, Chinese or Korean.
_MESSAGE = re.compile(
    r"(?i)(?=.* ).*\b(?:must|should|cannot|not|required|invalid|characters|field|enter|short)\b"
    r"|.*[\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af]"
)
LOCATION = re.compile(
    r"""[a-z+]+://.* | //[a-z0-9.-]+(?:[:/].*)? | arn:.*
    | [\w.+/-]++@(?:[a-z0-9-]+(?:\.[a-z]{2,})+|sha256)                             # an email, an image
    | [\w./-]+\.(?:json|pem|key|txt|ya?ml|py|js|png|pdf|gz|com|org|net|io|jp|dev)  # a file, a host
    | (?![A-Za-z0-9+/]{32,}$)                                                      # a path, but not base64
      (?:(?:~|\.\.?|[A-Z]:|/[A-Z]?[a-z]{2,}|/v\d)(?:[/\\][\w.@\ -]*+)+ | /?[a-z]{3,}(?:/[a-z0-9_.-]*+)+)""",
    re.VERBOSE,
)
# A standard, a size, a version, a test's name or a requirement: SHA256, 12-character, 5.0.0-beta, click<9.
_TERM = re.compile(
    r"(?:[A-Za-z]+-)?(?i:sha|md|base|utf|rfc|iso|aes|rsa|[ehpr]s|ed|pbkdf|argon|oauth|pkcs|tls|http|ipv|u?int"
    r"|python|wpa)[v#_/-]?\d[\d.-]*[A-Za-z]*(?:[-_][A-Za-z]+\d*)*"
    r"|\d{1,4}(?:[a-z]{1,6}|[A-Z]{1,3})?(?:[-/#][a-z]+[\d.]*)*|1Password|b64\w+|[A-Za-z]+SQL(?:'s)?"
    r"|[a-z.@/=^~<>_-]*v?\d+\.\d+\.\d[\w.+-]{0,16}|[A-Za-z]+-?\d\.\d|Test(?:[A-Z][a-z]+){3}\w*"
    r"|[\w\[\]-]+(?:,?(?:[<>]=?|[=~!]=)\d[\d.]*)+"
)
_CODE = re.compile(r"[$&*!:@~]*([A-Za-z_]\w*+(?:(?:\??\.|::|->)[A-Za-z_]\w*+)*)[?!]?([(\[<].*)?")
_VARIABLE = re.compile(r"[a-z_.]+|[A-Z_.]+|[a-z_]+\d?(?:\.[A-Za-z_]+\d?)+")
_NUMBER_OR_DATE = re.compile(r"[-+v]?\d[\d.,:/_TZ+-]*(?:[eE][-+]?\d+)?")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PASSPHRASE = re.compile(r"[A-Za-z]{3,}+(?:[-_.][A-Za-z]{3,}+){3,}|[A-Za-z]{4,}+(?:[_.][A-Za-z]{4,}+){2}")
# A name such as gpt-4o-mini only seems random.
_SLUG = re.compile(r"(?=(?:.*[_./:-])?[a-z]{4,}(?:[_./:-]|$))(?:(?:[a-z]+\d?|\d+[a-z]?)(?:[_./:-]+|$)){2,}")
_SORTS = [re.compile(sort) for sort in ("[a-z]", "[A-Z]", r"\d", "[!@#$%^&*]")]
_PIECE = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_PRONOUNCEABLE = re.compile(
    r"(?i)(?=.*[aeiouy])(?!.*(?:(?:[^aeiouy]h?+){5}|q[^ul]|[jv][^aeiouys]|[^aeiouy][xz][^aeiouy])).{3,20}"
)


@lru_cache(maxsize=1024)
def _is_field_secret(name: str, kind: Kind, value: str) -> bool:
    if " " in value and name.lower().endswith("authorization"):
        # The first word is a scheme, such as Bearer, and whatever follows it is a secret.
        return is_field_secret("secret", value.partition(" ")[2])
    if "=" in value and "cookie" in name.lower():
        return not all(map(is_placeholder, re.findall(r"=([^\s;]+)", value)))
    if kind <= Kind.LOGIN:
        least = Look.STRONG if name.endswith("_KEY") else Look.UUID
        return look_of(value) >= least and not is_id(name, value)
    if _NUMBER_OR_DATE.fullmatch(value):
        return value.isdigit() and len(value) >= (4 if kind is Kind.PASSWORD else 16)
    if kind is Kind.TOKEN and not (len(value) >= 12 and "-" in value and " " not in value):
        return look_of(value) > Look.PLAIN
    return not (is_placeholder(value) or LOCATION.fullmatch(value) or _MESSAGE.match(value))


def is_field_secret(name: str, value: str) -> bool:
    """Whether the whole value of a field of that name is a secret."""
    kind = kind_of(name)
    return kind is not None and len(value) >= 3 and _is_field_secret(name, kind, value[:JUDGED].strip())


def is_id(name: str, value: str) -> bool:
    """CrewAI names each of its parts by an MD5."""
    return name in ("crew_key", "agent_key", "task_key") and len(value) == 32


@lru_cache(maxsize=4096)
def look_of(value: str) -> Look:
    if value.isdigit() or re.fullmatch(r"(?=.*\d)[0-9a-f]{7,9}", value):  # That is a commit's short hash.
        return Look.NUMBER if len(value) >= 4 else Look.PLAIN
    if len(value) < 6 or " " in value or not re.search("[A-Za-z]", value) or _NUMBER_OR_DATE.fullmatch(value):
        return Look.PLAIN
    if _UUID.fullmatch(value):
        return Look.UUID
    if is_code(value) or _TERM.fullmatch(value) or is_placeholder(value) or LOCATION.fullmatch(value):
        return Look.PLAIN
    if len(value) >= 10 and len(set(value)) > 4 and is_random(value) and not _SLUG.fullmatch(value):
        return Look.KEY if len(value) >= 16 else Look.RANDOM
    if not re.search(r"\d|\w[!@#$%^&*]+\w", value) and not ("-" in value and _is_passphrase(value)):
        return Look.PLAIN
    is_strong = len(value) >= 8 and sum(bool(sort.search(value)) for sort in _SORTS) >= 3
    return Look.STRONG if is_strong else Look.WEAK


def is_random(value: str) -> bool:
    """Whether too little of the value reads as words for a person to have made it up."""
    return sum(map(_randomness, _PIECE.findall(value, 0, JUDGED))) > 0


@lru_cache(maxsize=4096)
def _randomness(piece: str) -> int:
    if piece.isdigit():
        return 4
    if _PRONOUNCEABLE.fullmatch(piece):
        return -len(piece)
    return 2 * len(piece) + 2


def is_placeholder(value: str) -> bool:
    """Whether the value stands in for a secret: `<KEY>`, `${KEY}`, `your-key-here`, `sk-...`, `password`."""
    if len(set(value)) < 5 and not re.search(r"[^\W_xX]", value):
        return True
    if _STAND_IN.search(value):
        return not any(len(part) >= 12 and is_random(part) for part in _STAND_IN.split(value))
    if _TEMPLATE.fullmatch(value):
        return not is_random(value)
    # With a digit or a sign, even common words make a password: MyPassword123!
    return bool(re.fullmatch(r"[A-Za-z _.-]+", value)) and all(_are_common(value))


def is_code(value: str) -> bool:
    """Whether a value without quotes is a variable, a type or a call."""
    code = _CODE.fullmatch(value)
    if not code:
        return False
    path, arguments = code.groups()
    if arguments:
        # A generated password may have a bracket too, but hardly a long name before it.
        is_name = len(path) >= 6 and (_VARIABLE.fullmatch(path) or not is_random(path))
        return bool(is_name) or not is_random(value)
    if path.isalnum() or re.search(r"\d\d$|^[A-Z](?:.*\d$|[a-z]*\d+[a-z])", path):  # Blue_Sky7 is a password.
        return bool(_TERM.fullmatch(path))
    return bool(_VARIABLE.fullmatch(path) or not is_random(path)) and not _is_passphrase(value)


def _is_passphrase(value: str) -> bool:
    """Words that a password manager strings together have nothing to do with programs."""
    return bool(_PASSPHRASE.fullmatch(value)) and not any(_are_common(value))


def _are_common(value: str) -> list[bool]:
    return [bool(COMMON_WORD.fullmatch(word)) for word in words_of(value).split("_")[1:]]
