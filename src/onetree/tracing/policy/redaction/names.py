"""What a name, such as `dbPassword` or `X-Api-Key`, says about its value. Names are judged by their words."""

import re
from enum import Enum, auto
from functools import lru_cache


class Kind(Enum):
    PASSWORD = auto()
    """Any value is a secret, even a number."""
    SECRET = auto()
    """Any value but a number is a secret."""
    COOKIE = auto()
    TOKEN = auto()
    """The name has harmless uses too, so a plain word is no secret."""
    HINT = auto()
    """Only a long, random value is a secret."""


PASSWORDS = ("password", "passwd", "passwort", "passphrase", "passcode", "pwd", "requirepass")
SECRET_KEYS = (
    *("api", "access", "secret", "private", "signing", "account", "auth"),
    *("master", "encryption", "subscription", "license"),
)
"""The words that make a `key` a secret."""
JAPANESE = {
    "パスワード": Kind.PASSWORD,
    "シークレット": Kind.SECRET,
    "トークン": Kind.TOKEN,
    "キー": Kind.HINT,
}
SUFFIXES = ("value", "string", "data", "base", "confirmation", "confirm", "plain", "b64", "base64")
"""These words leave the meaning of a name as it is: `SecretString`, `SECRET_KEY_BASE`."""


def vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


_SECRET_TOKENS = vocabulary(
    "access refresh auth api id session bearer secret bot notification private security"
)
_HARMLESS_TOKENS = vocabulary(
    "first last next prev previous per max min num page pagination continuation sync resume progress request "
    "cancel cancellation idempotency eos bos pad unk sep cls mask start end stop special"
)
_HARMLESS_KEYS = vocabulary(
    "public pub publishable site host sort partition primary foreign range hash row cache idempotency dedup "
    "routing object s file storage unique lookup group index project issue"
)
_ACCOUNTS = vocabulary("db database user admin root smtp mail email ftp redis mysql pg proxy auth")
# A name that ends in one of these is about a credential, and does not hold one.
_ABOUT = vocabulary(
    "id ids name names type file path dir url uri endpoint arn ref hash digest fingerprint address header "
    "prefix version count length at description title format pattern"
)
_WORD = re.compile(r"[Bb](?:ase|ASE)?64|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_RUN_TOGETHER = re.compile(r"(.+?)(password|passwd|secret|token|key)")


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=4096)
def kind_of(name: str) -> Kind | None:
    """The kind of credential that may stand under this name, if any."""
    for ending, kind in JAPANESE.items():
        if name.endswith(ending):
            return kind
    words: list[str] = []
    for word in words_of(name[-100:]):
        words += parts.groups() if (parts := _RUN_TOGETHER.fullmatch(word)) else [word]
    while words and words[-1] in SUFFIXES:
        words.pop()
    if not words or words[-1] in _ABOUT:
        return None
    if found := _kind_of_ending(words, is_setting=name.isupper()):
        return found
    # The credential may be named earlier, as in AWS_BEARER_TOKEN_BEDROCK.
    earlier = (_kind_of_ending(words[:count], is_setting=True) for count in range(1, len(words)))
    return Kind.HINT if {Kind.PASSWORD, Kind.SECRET}.intersection(earlier) else None


def is_about(name: str) -> bool:
    """Whether the name is one such as `clientId` or `type`, which is harmless even among credentials."""
    return not _ABOUT.isdisjoint(words_of(name[-100:])[-1:])


def _kind_of_ending(words: list[str], is_setting: bool) -> Kind | None:
    before, last = ["", *words][-2:]
    match last:
        case _ if last.removesuffix("s") in PASSWORDS or last in PASSWORDS:
            return Kind.PASSWORD
        case "pass" if before in _ACCOUNTS or (before and is_setting):
            return Kind.PASSWORD
        case "secret" | "authorization" | "credential" | "credentials":
            return Kind.SECRET
        case "cookie" | "cookies":
            return Kind.COOKIE
        case "token" if before not in _HARMLESS_TOKENS:
            return Kind.SECRET if before in _SECRET_TOKENS or (before and is_setting) else Kind.TOKEN
        case "key" if before not in _HARMLESS_KEYS:
            return Kind.SECRET if before in SECRET_KEYS else Kind.HINT
        case "keys" if before in SECRET_KEYS:
            return Kind.TOKEN
        case "secrets" | "auth" | "bearer":
            return Kind.TOKEN
        case "pass" if not before:
            return Kind.TOKEN
        case "pat" if before:
            return Kind.HINT
    return None
