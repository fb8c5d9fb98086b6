"""Tells a secret from what else stands where one could: a placeholder, code, a path or a sentence."""

import re
from enum import Enum, auto
from functools import lru_cache

from onetree.tracing.policy.redaction.names import Kind, vocabulary, words_of

JUDGED = 256
"""A value is judged by this many characters from its start."""


class Form(Enum):
    """How a value is written, which says how sure it is that it is a value at all."""

    LITERAL = auto()
    """In quotes, in JSON or in an attribute."""
    BARE = auto()
    """Assigned without quotes, so it may be code."""
    MENTIONED = auto()
    """Only next to the name, as in a sentence, so it may be any word."""


_CREDENTIAL_WORDS = vocabulary(
    "password passwd passphrase pass pwd pw secret secrets token tokens key keys apikey credential "
    "credentials creds auth authorization authentication bearer cookie jwt"
)
# A value made of nothing but such words is a type, a constant, a label or a stand-in.
_COMMON_WORDS = _CREDENTIAL_WORDS | vocabulary(
    "a an the my some new old no not yes on off or and to of in me x s v api access refresh session client "
    "private public user username name id db value string str bytes int bool boolean any object text "
    "none null nil undefined true false empty unset set needed required optional default missing invalid "
    "unknown hidden masked enabled disabled read write include omit same origin basic header "
    "change changeme todo await foo bar abc xyz oauth sha md base utf rfc aes rsa ed hs rs pbkdf argon"
)
_STAND_IN_WORDS = vocabulary(
    "your yourkey yoursecret yourpassword here insert replace dummy fake sample xxx xxxx"
)
_MESSAGE_WORDS = vocabulary("must should cannot required invalid characters field enter")
_ELIDED = re.compile(r"\.\.\.|…|\*\*\*|•••|x{5}|X{5}|(?i:redacted|scrubbed|example|placeholder)")
_TEMPLATE = re.compile(r"<.*>|\[.*\]|.*\{.*\}.*|\$[({].*|\$[A-Z_]+|%\w+%|%\(\w+\)s|[A-Z]+(?:_[A-Z]+\d?)+")
_WEAK_PASSWORD = re.compile(r"(?i)(?:pass(?:word)?|secret|abc|changeme)\d+\W*")
_LOCATION = re.compile(
    r"(?:~|\.\.?)?/(?:[a-z._-]{3,}|Users)(?:/|$)|[A-Z]:[\\/]|[a-z]+://|arn:|[\w./-]+\.(?:json|pem|key|txt|ya?ml|com|org|net)$"
)
_CJK = re.compile("[\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af]")
_PIECE = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_PRONOUNCEABLE = re.compile(r"(?i)(?=.*[aeiouy])(?!.*[^aeiouy]{5}|.*q[^ul]).{3,20}")
_NUMBER = re.compile(r"[-+]?[\d.,_]+(?:[eE][-+]?\d+)?")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_OPAQUE = re.compile(r"[A-Za-z0-9_+/=%~.-]{20,}")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{32,}=*")
_CALL = re.compile(r"[\w.:$>?-]+(?=[(\[])")
_IDENTIFIER = re.compile(r"[$&*!:@]*[A-Za-z_]\w*(?:(?:\??\.|::|->)[A-Za-z_]\w*)*[?!]?")
_COOKIE = re.compile(r"[\w.-]+=([^\s;]+)")
SCHEME = re.compile(r"(?i:bearer|basic|token|apikey|bot|digest|negotiate|ntlm|aws4-hmac-sha256)(?: +|%20)")
"""What comes before the credential in an `Authorization` header."""


def is_secret(kind: Kind, value: str, form: Form = Form.LITERAL) -> bool:
    return _is_secret(kind, value[:JUDGED].rstrip(), form)


@lru_cache(maxsize=1024)  # A history comes again with every model call.
def _is_secret(kind: Kind, value: str, form: Form) -> bool:
    if scheme := SCHEME.match(value):
        value = value[scheme.end() :]
    if kind is Kind.COOKIE:
        if cookies := _COOKIE.findall(value):
            return not all(map(is_placeholder, cookies))
        kind = Kind.TOKEN
    if _NUMBER.fullmatch(value):
        return value.isdigit() and len(value) >= (4 if kind is Kind.PASSWORD else 16)
    if is_placeholder(value) or is_location(value) or _is_common(value) or _is_message(value):
        return False
    if form is not Form.LITERAL and _is_code(value):
        return False
    if kind is Kind.HINT:
        return _is_opaque(value)
    if form is Form.MENTIONED:
        return _is_no_word(value)
    if kind is Kind.TOKEN:
        return _is_no_word(value) or (len(value) >= 12 and "-" in value and " " not in value)
    return len(value) >= (3 if form is Form.LITERAL else 4)


def is_placeholder(value: str) -> bool:
    """Whether the value stands in for a secret: `<KEY>`, `${KEY}`, `your-key-here`, `sk-...`, `***`."""
    if not any(map(str.isalnum, value)):
        return True
    if len(rest := _ELIDED.split(value)) > 1:
        return not any(len(part) >= 24 and is_random(part) for part in rest)
    if _TEMPLATE.fullmatch(value) or not _STAND_IN_WORDS.isdisjoint(words_of(value)):
        return not is_random(value)
    return is_common_word(value)


def is_location(value: str) -> bool:
    """Whether the value is a path or an address. A key in base64 can start like a path by chance."""
    return bool(_LOCATION.match(value)) and not (_BASE64.fullmatch(value) and is_random(value))


def is_common_word(value: str) -> bool:
    return value.lower() in _COMMON_WORDS


def is_random(value: str) -> bool:
    """Whether too little of the value reads as words for a person to have made it up."""
    in_words = rest = 0
    for piece in _PIECE.findall(value[:JUDGED]):
        if piece.isdigit():
            rest += 2
        elif (len(piece) > 1 and piece.lower() in _COMMON_WORDS) or _PRONOUNCEABLE.fullmatch(piece):
            in_words += len(piece)
        else:
            rest += len(piece) + 1
    return rest * 2 > in_words


def _is_common(value: str) -> bool:
    words = words_of(value)
    return (
        bool(words)
        and _COMMON_WORDS.issuperset(words)
        and max(map(len, words)) > 1
        and not _WEAK_PASSWORD.fullmatch(value)
    )


def _is_message(value: str) -> bool:
    """Whether the value is a label or an error text, and not a passphrase."""
    if _CJK.search(value):
        return True
    if " " not in value:
        return False
    is_label = value[0].isupper() and value.rpartition(" ")[2].lower() in _CREDENTIAL_WORDS
    return is_label or value[-1] in ".?:" or not _MESSAGE_WORDS.isdisjoint(words_of(value))


def _is_code(value: str) -> bool:
    if call := _CALL.match(value):
        return call[0].islower() or not is_random(call[0])
    if not _IDENTIFIER.fullmatch(value) or is_random(value) or _WEAK_PASSWORD.fullmatch(value):
        return False
    has_parts = any(joint in value for joint in ("_", ".", "::", "->"))
    return (has_parts and not value[-2:].isdigit()) or not _CREDENTIAL_WORDS.isdisjoint(words_of(value)[-1:])


def _is_opaque(value: str) -> bool:
    """Whether the value is long and random, and is neither an id nor the name of a file."""
    is_file = re.search(r"\.[a-z]{2,4}$", value)
    return bool(_OPAQUE.fullmatch(value)) and is_random(value) and not _UUID.fullmatch(value) and not is_file


def _is_no_word(value: str) -> bool:
    """Whether the value could not be a word of a sentence, as `base32-encoded` could."""
    if len(value) < 6 or " " in value or value[0] in "([" or re.fullmatch(r"[\w.]{1,8}-[a-z]{3,}", value):
        return False
    if is_random(value):
        return len(value) >= 12 or bool(re.search(r"[\d!@#$%^&*]", value))
    return bool(re.search(r"\d", value))
