"""How much a value looks like a secret, or like a placeholder, code, a path or a message."""

import re
from enum import IntEnum
from functools import lru_cache

from onetree.tracing.policy.redaction.names import CREDENTIAL_WORDS, Kind, kind_of, vocabulary, words_of

JUDGED = 256
"""A value is judged by this many characters from its start."""
SCHEME = re.compile(r"(?i:bearer|basic|token|apikey|bot|digest|negotiate|ntlm|aws4-hmac-sha256)(?: +|%20)")
"""What comes before the credential in an `Authorization` header."""


class Look(IntEnum):
    PLAIN = 0
    """A word, a placeholder, a path or code."""
    NUMBER = 1
    """Four digits or more, or a commit's short hash."""
    WEAK = 2
    """Letters with a digit or a sign, as in tulip42."""
    STRONG = 3
    """The three sorts of characters that most services ask for, as in Tulip2026."""
    GENERATED = 4
    UUID = 5
    KEY = 6
    """Generated, long, and made of the characters that keys are made of."""


# A value made of nothing but such words is a type, a constant, a label or a stand-in.
COMMON_WORDS = CREDENTIAL_WORDS | vocabulary(
    "a an the my some new old no not yes on off or and to of in me x s v api apikey access refresh session "
    "client private public user username name id db value string str bytes int bool boolean any object text "
    "none null nil undefined true false empty unset set needed required optional default missing invalid "
    "unknown hidden masked enabled disabled read write include omit same origin basic header tokens "
    "authentication self args config settings env environ os get request change changeme todo await "
    "foo bar abc xyz http https sql mysql aws azure google openai"
)
_STAND_IN_WORDS = vocabulary("your yourkey yoursecret yourpassword here insert replace dummy fake sample")
_MESSAGE_WORDS = vocabulary("must should cannot can't not required invalid characters field enter short")
_STANDARDS = (
    "sha|md|base|utf|rfc|aes|rsa|[ehpr]s|ed|pbkdf|argon|oauth|pkcs|tls|ssl|http|ipv|u?int|float|python|iso"
    "|fido|wpa|secp|chacha|ntlm|cve"
)
_TERM = re.compile(
    rf"""(?:[A-Za-z]+-)? (?i:{_STANDARDS}) [v\#_/-]? \d[\d.-]* [A-Za-z]* (?:[-_][A-Za-z]+\d*)*  # SHA256
    | \d{{1,4}} (?:[a-z]{{1,6}}|[A-Z]{{1,3}})? (?:[-/\#][a-z]+[\d.]*)*                     # 12-character
    | [Xx]\.?509 | 1Password""",
    re.VERBOSE,
)
_ELIDED = re.compile(r"\.\.\.|…|\*\*\*|•••|x{5}|X{5}|(?i:redacted|scrubbed|example|placeholder)")
_TEMPLATE = re.compile(r"<[^<>]*>|\[[^\[\]]*\]|.*\{[^{}]*\}.*|\$[({].*|\$[A-Za-z_]+|%\w+%|%\(\w+\)s")
_CONSTANT = re.compile(r"[A-Z]+(?:_[A-Z]+\d?)+")
_ADDRESS = re.compile(
    r"""(?:[a-z+]+:)?//[a-z][a-z0-9.-]*(?:[:/].*)? | [a-z+]+://.* | arn:.*
    | [\w.+-]+@[a-z0-9-]+(?:\.[a-z]{2,})+                                         # an email address
    | [\w./-]+\.(?:json|pem|key|txt|ya?ml|py|js|png|pdf|gz|com|org|net|io|jp|dev)  # a file or a host""",
    re.VERBOSE,
)
_PATH = re.compile(
    r"""(?:~|\.\.?)? (?:/[\w.@-]+)+ /? | [A-Z]:[\\/][\w\\/. -]+
    | [\w.-]+ (?:/(?>[a-z0-9_.-]++(?![A-Z])|[A-Za-z_.-]+))+ /?    # but not neo4j/Tulip2026""",
    re.VERBOSE,
)
_CODE = re.compile(r"[$&*!:@~]*([A-Za-z_]\w*(?:(?:\??\.|::|->)[A-Za-z_]\w*)*)[?!]?([(\[<].*)?")
_PIECE = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_PRONOUNCEABLE = re.compile(
    r"(?i)(?=.*[aeiouy])(?!.*(?:(?:[^aeiouy]h?+){5}|q[^ul]|[jv][^aeiouys]|[^aeiouy][xz][^aeiouy])).{3,20}"
)
_SLUG = re.compile(r"(?=(?:.*[_./:-])?[a-z]{4,}(?:[_./:-]|$))(?:(?:[a-z]+\d?|\d+[a-z]?)(?:[_./:-]+|$)){2,}")
_NUMBER_OR_DATE = re.compile(r"[-+v]?\d[\d.,:/_TZ+-]*(?:[eE][-+]?\d+)?")
_PASSPHRASE = re.compile(r"[A-Za-z]{3,}(?:[-_.][A-Za-z]{3,}){3,}|[A-Za-z]{4,}(?:[_.][A-Za-z]{4,}){2}")
_COOKIE = re.compile(r"[\w.-]+=([^\s;]+)")


def is_field_secret(name: str, value: str) -> bool:
    """Whether the whole value of a field of that name is a secret."""
    kind = kind_of(name)
    return kind is not None and _is_field_secret(name, kind, value[:JUDGED].strip())


@lru_cache(maxsize=1024)
def _is_field_secret(name: str, kind: Kind, value: str) -> bool:
    if name.lower().endswith("authorization") and " " in value:
        # The first word is a scheme, such as Bearer, and whatever follows it is a secret.
        value = value.partition(" ")[2]
        kind = Kind.SECRET
    elif "cookie" in name.lower() and _COOKIE.match(value):
        return not all(map(is_placeholder, _COOKIE.findall(value)))

    if kind <= Kind.LOGIN:
        return look_of(value) >= Look.UUID and not is_id(name, value)
    if _NUMBER_OR_DATE.fullmatch(value):
        return value.isdigit() and len(value) >= (4 if kind is Kind.PASSWORD else 16)
    if is_placeholder(value) or is_location(value) or _is_message(value):
        return False
    if kind is Kind.TOKEN:
        return look_of(value) > Look.PLAIN or (len(value) >= 12 and "-" in value and " " not in value)
    return len(value) >= 3


def is_id(name: str, value: str) -> bool:
    """Whether a random value under a name such as `key` is an id. CrewAI names all its parts by an MD5."""
    if re.fullmatch(r"[0-9a-f]{32}", value):
        return name in ("crew_key", "agent_key", "task_key")
    return name.lower() in ("key", "keys") and look_of(value) is Look.UUID


def look_of(value: str) -> Look:
    return _look_of(value[:JUDGED])


@lru_cache(maxsize=4096)
def _look_of(value: str) -> Look:
    if re.fullmatch(r"\d{4,}|(?=.*\d)[0-9a-f]{7,9}", value):
        return Look.NUMBER
    if re.fullmatch(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", value):
        return Look.UUID
    if len(value) < 6 or " " in value or not re.search("[A-Za-z]", value) or _NUMBER_OR_DATE.fullmatch(value):
        return Look.PLAIN
    if is_placeholder(value) or is_location(value):
        return Look.PLAIN
    # A name such as gpt-4o-mini only seems random.
    is_generated = len(value) >= 10 and is_random(value) and not _SLUG.fullmatch(value)
    if is_generated and re.fullmatch(r"(?a)[\w+/=%~.:!*$|-]{16,}", value):
        return Look.KEY
    if is_code(value) or _TERM.fullmatch(value):
        return Look.PLAIN
    if is_generated:
        return Look.GENERATED
    if not re.search(r"\d|\w[!@#$%^&*]+\w", value) and not ("-" in value and _is_passphrase(value)):
        return Look.PLAIN
    sorts = sum(bool(re.search(sort, value)) for sort in ("[a-z]", "[A-Z]", r"\d", "[!@#$%^&*]"))
    return Look.STRONG if len(value) >= 8 and sorts >= 3 else Look.WEAK


def is_random(value: str) -> bool:
    """Whether too little of the value reads as words for a person to have made it up."""
    in_words = 0
    rest = 0
    for piece in _PIECE.findall(value[:JUDGED]):
        if piece.isdigit():
            rest += 2
        elif _PRONOUNCEABLE.fullmatch(piece):
            in_words += len(piece)
        else:
            rest += len(piece) + 1
    return rest * 2 > in_words


def is_placeholder(value: str) -> bool:
    """Whether the value stands in for a secret: `<KEY>`, `${KEY}`, `your-key-here`, `sk-...`, `password`."""
    if not re.search(r"[^\W_xX]", value):
        return len(set(value)) < 5
    rest = _ELIDED.split(value)
    if len(rest) > 1:
        return not any(len(part) >= 12 and is_random(part) for part in rest)
    words = words_of(value)
    is_stand_in = not _STAND_IN_WORDS.isdisjoint(words) and not re.search(r"[a-z]\d+[!@#$%^&*A-Z]", value)
    if is_stand_in or _TEMPLATE.fullmatch(value) or _CONSTANT.fullmatch(value):
        return not is_random(value)
    # With a digit or a sign, common words make a weak password: MyPassword123!
    return bool(re.fullmatch(r"[A-Za-z _.-]+", value)) and COMMON_WORDS.issuperset(words)


def is_location(value: str) -> bool:
    """Whether the value is an address or a path. A key in base64 can look like a path by chance."""
    if _ADDRESS.fullmatch(value):
        return True
    if not _PATH.fullmatch(value):
        return False
    starts_with_folder = re.match(r"[/~.]*[a-z]{3,}/", value)
    is_base64 = re.fullmatch(r"(?=.*[A-Z])[A-Za-z0-9+/]{32,}", value)
    return bool(starts_with_folder and not is_base64) or not is_random(value)


def is_code(value: str) -> bool:
    """Whether a value without quotes is a variable, a type or a call."""
    code = _CODE.fullmatch(value)
    if not code or _is_passphrase(value):
        return False
    path, arguments = code.groups()
    if arguments:
        return not is_random(value)
    if re.search(r"\d\d$|^[A-Z].*\d$", path):
        return False  # Blue_Sky7
    has_parts = bool(re.search(r"[_.]|::|->", path))
    if has_parts and re.fullmatch(r"[a-z_.]+|[A-Z_.]+", path):
        return True
    return bool(_TERM.fullmatch(path)) or (has_parts and not is_random(path))


def _is_passphrase(value: str) -> bool:
    """Words that a password manager strings together have nothing to do with programs."""
    return bool(_PASSPHRASE.fullmatch(value)) and COMMON_WORDS.isdisjoint(words_of(value))


def _is_message(value: str) -> bool:
    """Whether the value is a label or an error text, or is in Japanese, Chinese or Korean."""
    if re.search("[\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af]", value):
        return True
    return " " in value and not _MESSAGE_WORDS.isdisjoint(value.lower().split())
