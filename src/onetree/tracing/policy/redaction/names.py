"""What a name, such as `dbPassword` or `X-Api-Key`, says about its value. Names are judged by their words."""

import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from onetree.tracing.policy.redaction.engine import Pattern


class Kind(IntEnum):
    """The higher the kind, the less a value needs to look like a secret."""

    KEY = 1
    """Most keys are no credentials, so only a long, random value is one."""
    LOGIN = 2
    """The field holds a user's name, but a password may be near."""
    TOKEN = 3
    """The name has harmless uses too, so a plain word is no secret."""
    SECRET = 4
    """Any value but a short number is a secret."""
    PASSWORD = 5
    """Any value is a secret."""


def vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


_KINDS = {
    Kind.PASSWORD: vocabulary(
        "password passwords passwd passphrase passcode pass pwd pw pin otp psk mnemonic credential "
        "credentials creds requirepass masterauth passwort kennwort passe senha contraseña пароль "
        "パスワード パスコード パスフレーズ 合言葉 暗証番号 密码 密碼 비밀번호"
    ),
    Kind.SECRET: vocabulary("secret シークレット 認証情報"),
    Kind.TOKEN: vocabulary("token secrets auth authorization bearer cookie cookies トークン 令牌"),
    Kind.LOGIN: vocabulary("login logon signin authenticate wifi ログイン"),
    Kind.KEY: vocabulary(
        "key keys pat jwt hmac totp salt pepper signing license licence jsessionid phpsessid キー 鍵 密钥"
    ),
}
_KIND_OF_WORD = {word: kind for kind, words in _KINDS.items() for word in words}
CREDENTIAL_WORDS = frozenset(_KIND_OF_WORD)

# These words make the `key` or `token` after them a secret.
_SECRET_USES = vocabulary(
    "api access refresh secret private signing account auth master encryption subscription license session "
    "bearer bot security id"
)
# These say that it is none.
_KEY_USES = vocabulary(
    "public pub publishable site host sort partition primary foreign range hash row cache idempotency dedup "
    "routing object file unique lookup group index issue"
)
_TOKEN_USES = vocabulary(
    "first last next prev previous per max min num page pagination continuation sync resume progress request "
    "cancel cancellation idempotency eos bos pad unk sep cls mask start end stop special boarding led gpio"
)
# In a sentence, fewer words are sure to belong to the name: "the next key" may well be a secret.
_QUALIFIERS = _SECRET_USES | vocabulary(
    "public publishable site host foreign partition sort cache idempotency page continuation"
)
# A name that ends in one of these holds an id, or a fact about a credential.
ID_WORDS = vocabulary(
    "id ids uuid guid kid sid hash sha md digest checksum etag commit revision fingerprint thumbprint serial "
    "traceparent trace span image request ticket order version build"
)
_PUBLIC_FACTS = ID_WORDS | vocabulary(
    "name names user username type file path dir url uri endpoint arn ref address prefix count length at "
    "description title format pattern model cursor state nonce host hostname database email error exception"
)
# These leave the meaning of a name as it is, as in SecretString and SECRET_KEY_BASE.
_SUFFIXES = vocabulary("value string data base confirmation confirm plain b")

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# "pass" and "pin" are mostly verbs, and the first is also what a test did: "--- PASS: TestLogin".
_NOUN = re.compile(r"""["']? ?=|["']?(?<!- PASS)[:：]| is | code| [A-Za-z]{0,30}\d{2}""")
_LAST_WORD = re.compile(r"([A-Za-z]+)[ .]$")
_RUN_TOGETHER = re.compile(r"(.+?)(password|passwd|secret|token|key)|(db|user|admin|root|store)(pass)")
_OTHER_SCRIPTS = tuple(sorted(word for word in CREDENTIAL_WORDS if not word.isascii()))
# Short words count only as a whole word of a name, so that "passed" and "mapping" need no closer look.
_LONG_WORDS = (
    "passw|passphrase|passcode|(?:db|user|admin|root|store)pass|secret|credential|token|key|cookie|bearer"
)
_SHORT_WORDS = "|".join(sorted(word for word in CREDENTIAL_WORDS if word.isascii()))
_CODES = (
    r"(?:recovery|backup|verification|security|access|one-time|2fa|mfa)[ _]codes?|(?:seed|recovery)[ _]phrase"
)
NAME = Pattern(
    rf"[\w-]*(?i:{_LONG_WORDS})[\w-]*"
    rf"|(?:[\w-]*[_-]|\b)(?i:{_SHORT_WORDS})\d*(?:[_-][\w-]*|\b)|[\w-]*[a-z](?:Pass|Pwd?|Pin|Auth\w*)\b"
    rf"|\b(?i:{_CODES})\b"
    rf"|(?i:{'|'.join(_OTHER_SCRIPTS)})"
)
"""Finds each name that has a credential's word in it."""


class Mention(NamedTuple):
    """A credential's name in a text."""

    start: int
    end: int
    name: str
    kind: Kind


def mentions_in(text: str) -> list[Mention]:
    mentions = []
    for start, end in NAME.places(text):
        name = text[max(start, end - 100) : end].rstrip("-")
        if name.lower() in ("key", "token"):  # In a sentence a name may be two words, as in "public key".
            qualifier = _LAST_WORD.search(text[max(0, start - 16) : start])
            if qualifier and qualifier[1].lower() in _QUALIFIERS:
                name = qualifier[0] + name
                start -= len(qualifier[0])
        kind = kind_of(name)
        is_verb = name.lower() in ("pass", "pin") and not _NOUN.match(text, end)
        if kind and not is_verb:
            mentions.append(Mention(start, end, name, kind))
    return mentions


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=4096)
def kind_of(name: str) -> Kind | None:
    """The kind of credential that may stand under this name, if any."""
    for word in _OTHER_SCRIPTS:
        if name.lower().endswith(word):
            return _KIND_OF_WORD[word]
    if re.fullmatch(_CODES, name.lower()):
        return Kind.PASSWORD
    words = _meaningful_words(name)
    if not words or is_public(name):
        return None
    qualifier, last = ["", *words][-2:]
    kind = _KIND_OF_WORD.get(last)
    if last == "tokens" and (not qualifier or qualifier in _SECRET_USES):
        return Kind.KEY
    if kind is None:
        # The credential may be named earlier, as in AWS_BEARER_TOKEN_BEDROCK.
        is_named_earlier = any(word in CREDENTIAL_WORDS for word in words)
        return Kind.KEY if is_named_earlier else None
    if last in ("key", "token") and qualifier in _SECRET_USES:
        return Kind.SECRET
    if last == "token" and qualifier and name.isupper():
        return Kind.SECRET
    if name.lower() == "pass":  # A number under this name counts tests.
        return Kind.SECRET
    return kind


@lru_cache(maxsize=4096)
def is_public(name: str) -> bool:
    """Whether the name is one such as `clientId` or `public_key`, whose value stays even among secrets."""
    qualifier, last = ["", "", *_meaningful_words(name)][-2:]
    if last in ("key", "keys"):
        return qualifier in _KEY_USES
    if last in ("token", "pass", "pin"):
        return qualifier in _TOKEN_USES
    return last in _PUBLIC_FACTS


def _meaningful_words(name: str) -> list[str]:
    words: list[str] = []
    for word in words_of(name[-100:]):
        parts = _RUN_TOGETHER.fullmatch(word)
        if parts:
            words += filter(None, parts.groups())
        else:
            words.append(word)
    while words and words[-1] in _SUFFIXES:
        words.pop()
    return words
