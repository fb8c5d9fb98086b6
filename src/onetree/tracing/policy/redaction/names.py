"""What a name, such as `dbPassword` or `X-Api-Key`, says about its value. Names are judged by their words."""

import re
from enum import IntEnum
from functools import lru_cache

from onetree.tracing.policy.redaction.engine import Pattern


class Kind(IntEnum):
    """The higher the kind, the less a value needs to look like a secret."""

    KEY = 1  # Most keys are no credentials, so only a long, random value is one.
    LOGIN = 2  # The field holds a user's name, but a password may be near.
    TOKEN = 3  # The name has harmless uses too, so a plain word is no secret.
    SECRET = 4  # Any value but a short number is a secret.
    PASSWORD = 5  # Any value is a secret.


Mention = tuple[int, int, str, Kind]
"""The start and end of a credential's name in a text, the name, and its kind."""

# These count even at the end of a longer word, as in PGPASSWORD.
_ENDINGS = {
    Kind.PASSWORD: "p?asswords?|passwd|passphrase|passcode|credentials?|(?:seed|recovery)[ _]phrase"
    "|(?:db|user|admin|root|store|require|bind)(?:pass|pwd?)"
    "|(?:recovery|backup|verification|security|access|one.time|pin|2fa|mfa|_fa)[ _]codes?",
    Kind.SECRET: "secret|snmp.server.community",
    Kind.TOKEN: "token|secrets|authorization|bearer|cookies?",
    Kind.KEY: "keys?",
}
# These count only as whole words, because "passed" and "mapping" have nothing to do with credentials.
_WORDS = {
    Kind.PASSWORD: "pass|pwd|pw|pin|otp|psk|mnemonic|creds|masterauth|passe|senha",
    Kind.TOKEN: "auth",
    Kind.LOGIN: "login|logon|signin|authenticate|wifi",
    Kind.KEY: "pat|jwt|hmac|totp|salt|pepper|signing|licen[sc]e|j?sessionid|phpsessid",
}
# Some of these languages have no spaces, so the value may follow at once.
_TRANSLATIONS = {
    Kind.PASSWORD: "passwort|kennwort|contraseña|пароль|パスワード|パスコード|パスフレーズ|合言葉|暗証番号"
    "|認証コード|wachtwoord|密码|密碼|비밀번호",
    Kind.SECRET: "シークレット|認証情報",
    Kind.TOKEN: "トークン|令牌",
    Kind.LOGIN: "ログイン",
    Kind.KEY: "キー|鍵|密钥",
}
_ANY_ENDING = "|".join(_ENDINGS.values())
ANY_WORD = "|".join([_ANY_ENDING, *_WORDS.values()])

# These make the `key` or `token` after them a secret.
_SECRET_USES = (
    "api|access|refresh|secret|private|signing|account|auth|master|encryption|subscription|license|session"
    "|bearer|bot|security|shared|id"
)
# These say that it is none, even in a sentence.
_PUBLIC_USES = "public|publishable|site|host|foreign|partition|sort|cache|idempotency|page|continuation"
ID_WORDS = (
    "ids?|[ug]uid|[ks]id|hash|sha|md|digest|checksum|e_?tag|commit|revision|fingerprint|thumbprint|serial"
    "|integrity|traceparent|trace|span|image|request|ticket|order|version|build"
)
_PUBLIC = re.compile(
    rf"""_(?:(?:{_PUBLIC_USES}|pub|primary|range|hash|row|routing|object|file|unique|index)_keys?
    |(?:{_PUBLIC_USES}|first|last|next|prev|per|max|pagination|sync|progress|request|cancellation
        |[be]os|pad|unk|sep|cls|mask|start|end|stop|boarding)_(?:token|pass|pin)
    |{ID_WORDS}|names?|user|username|type|file|path|dir|ur[il]|endpoint|arn|ref|address|prefix|count|length
    |at|description|title|format|pattern|model|cursor|state|nonce|host|hostname|database|email|error)$""",
    re.VERBOSE,
)
# The first of these that is found in the words of a name gives its kind.
_KINDS = [
    (re.compile(rf"^_pass$|_(?:{_SECRET_USES})_?(?:key|token)$"), Kind.SECRET),  # pass=120 counts tests.
    *((re.compile(f"(?:{words})$"), kind) for kind, words in [*_ENDINGS.items(), *_TRANSLATIONS.items()]),
    *((re.compile(f"_(?:{words})$"), kind) for kind, words in _WORDS.items()),
    # The credential may be named earlier, as in AWS_BEARER_TOKEN_BEDROCK.
    (re.compile(rf"(?:{_ANY_ENDING}|_(?:{ANY_WORD}))_|(?:^|{_SECRET_USES})_tokens$"), Kind.KEY),
]
_WORD_GAP = re.compile(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# These leave the meaning of a name as it is, as in SecretString and SECRET_KEY_BASE.
_SUFFIX = re.compile(r"(?:_(?:value|string|data|base|confirmation|confirm|plain|b))+$")

NAME = Pattern(
    rf"\b(?i:{_SECRET_USES}|{_PUBLIC_USES}) (?i:key|token)\b|[\w-]*(?i:{_ANY_ENDING})[\w-]*"
    rf"|(?:[\w-]*[_-]|\b)(?i:{'|'.join(_WORDS.values())})\d*(?:[_-][\w-]*|\b)"
    rf"|[\w-]*[a-z](?:Pass|Pwd?|Pin|Auth\w*)\b|(?i:{'|'.join(_TRANSLATIONS.values())})"
)
"""Finds each name that has a credential's word in it."""
# "pass" and "pin" are mostly verbs, and the first is also what a test did: "--- PASS: TestLogin".
_NOUN = re.compile(r"""["']? ?=|["']?(?<!- PASS)[:：]| is | code| [A-Za-z]{0,30}\d{2}""")


def mentions_in(text: str) -> list[Mention]:
    mentions = []
    for start, end in NAME.places(text):
        name = text[start:end][-100:]
        kind = kind_of(name)
        if kind and (name.lower() not in ("pass", "pin") or _NOUN.match(text, end)):
            mentions.append((start, end, name, kind))
    return mentions


@lru_cache(maxsize=4096)
def kind_of(name: str) -> Kind | None:
    """The kind of credential that may stand under this name, if any."""
    if is_public(name):
        return None
    if name.endswith("_TOKEN"):
        return Kind.SECRET
    words = words_of(name)
    return next((kind for pattern, kind in _KINDS if pattern.search(words)), None)


@lru_cache(maxsize=4096)
def is_public(name: str) -> bool:
    """Whether the name is one such as `clientId` or `public_key`, whose value stays even among secrets."""
    return bool(_PUBLIC.search(words_of(name)))


def words_of(name: str) -> str:
    """`dbPassword2` becomes `_db_password`."""
    return _SUFFIX.sub("", _WORD_GAP.sub("_", f"_{name[-100:]}").lower().rstrip("_"))
