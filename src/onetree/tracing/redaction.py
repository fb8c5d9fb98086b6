"""Masks credentials. Patterns run on RE2, so none of them, yours included, can backtrack."""

import json
import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import re2

from onetree.errors import UsageProblem

MASK = "[redacted]"

# `max_tokens`, `token_count` and `public_key` do not end in any of these.
_SECRET_WORD = (
    r"(?:passw(?:or)?d|passphrase|secret|(?:api|access|secret|private|signing|account)[_.-]?key"
    r"|(?:access|refresh|auth|api|id|session|bearer|secret|bot|notification)[_.-]?token"
    r"|authorization|cookie|credentials?)"
)
_SECRET_KEY = re2.compile(rf"(?i)(?:{_SECRET_WORD}|(?:^|[_.-])(?:token|pwd))$")
_NOT_SECRET_KEY = re2.compile(r"(?i)(?:first|per|next|page|last|eos|bos|pad)[_.-]?token$")
_SECRET_SETTING = re2.compile(r"(?i)(?:^|_)(?:TOKEN|SECRET|API_?KEY|PRIVATE_KEY)(?:_|$)|PASSW(?:OR)?D|_KEY$")

_START = r"(?:\b|\\[nrt])"  # In JSON text, the letter of an escape touches the next word.
_QUOTE = r"""\\*["']"""
_LABEL = rf"(?:(?i:{_SECRET_WORD})|(?:{_START}|_)(?i:token)|_(?i:pwd))"
_ASSIGNED = rf"{_LABEL}(?:{_QUOTE})?[ \t]*[:=][ \t]*\[?"

# Where a pattern has a group, only the group is masked.
_PATTERNS = (
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[A-Za-z0-9+/=\s]|\\+[nr])*(?:-----END [A-Z ]*PRIVATE KEY-----)?",
    rf"{_START}(eyJ[\w-]{{8,}}\.[\w-]{{8,}}\.[\w-]*)",
    rf"{_START}(sk-(?:ant|proj|lf|or|svcacct)-[\w-]{{8,}}|sk-[A-Za-z0-9]{{20,}}|[sr]k_(?:live|test)_\w{{16,}}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}|ABSK[\w+/=]{20,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|xox[abeprs]-[\w-]{10,}|AIza[\w-]{35}|hf_[A-Za-z0-9]{30,}|lsv2_\w{30,}|npm_[A-Za-z0-9]{36})",
    rf"(?i:authorization)(?:{_QUOTE})?\s*[:=]\s*(?:{_QUOTE})?(?i:bearer|basic|token) +([\w.~+/=-]+)",
    rf"{_START}(?i:bearer) +([\w.~+/=-]*\d[\w.~+/=-]{{7,}}|[\w.~+/=-]{{7,}}\d[\w.~+/=-]*|[\w.~+/=-]{{20,}})",
    r"""://[^\s/:@"'\\]*:([^\s/"'\\]+)@""",
    r"(?i:[?&](?:key|sig|signature|x-amz-signature|x-amz-security-token))=([\w.~+/=%-]{8,})",
    # name = "anything", as it stands and as it looks inside one or two JSON strings
    rf"""{_ASSIGNED}"((?:[^"\\\n]|\\.)+)["]""",
    rf"""{_ASSIGNED}\\"((?:[^"\\\n]|\\\\\\.|\\+[^"\\n])+)\\["]""",
    rf"""{_ASSIGNED}\\{{3,}}"((?:[^"\\\n]|\\{{7}}"|\\+[^"\\n])+)\\+["]""",
    rf"""{_ASSIGNED}\\*'((?:[^'"\\\n]|\\+[^'\\n])+)\\*'""",
    r"""(?i:cookie): +([\w.-]+=[^\s;"'\\]+(?:; *[^\s;"'\\]+)*)""",
    # name=anything
    rf"""{_LABEL}=([^\s"'\\&,;)]+)""",
    # name: w0rd. It needs a digit or a sign, to tell it from prose such as "api_key: The key to use".
    rf"""{_LABEL}(?:{_QUOTE})?[ \t]*[:=][ \t]*([\w.~/-]*[\d+!@#$%^][^\s"'\\,;)}}]{{3,}}|[\w.~/-]{{3,}}[\d+!@#$%^][^\s"'\\,;)}}]*)""",  # noqa: E501
)
_NOT_A_VALUE = {b"None", b"null", b"True", b"False", b"true", b"false", b"...", MASK.encode()}


class Redactor:
    def __init__(self, patterns: Iterable[str] = (), secrets: Iterable[str] = ()) -> None:
        spellings = {form for s in secrets for form in (s, json.dumps(s)[1:-1], quote(s, safe=""))}
        self._secrets = sorted(spellings, key=len, reverse=True)
        self._patterns = [_compile(pattern) for pattern in (*_PATTERNS, *patterns)]
        self._any = _compile("|".join(f"(?:{p.pattern.decode()})" for p in self._patterns), capture=False)
        self.mask_short = lru_cache(maxsize=4096)(self._mask)
        """For keys and other texts that are known to be short."""

    def mask(self, text: str) -> str:
        return self.mask_short(text) if len(text) < 256 else self._mask(text)

    def _mask(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        data = text.encode(errors="replace")  # This also replaces lone surrogates, which protobuf refuses.
        if self._any.search(data):
            for pattern in self._patterns:
                data = pattern.sub(_masked, data)
        return data.decode(errors="replace")


@lru_cache(maxsize=4096)
def is_secret_key(key: str) -> bool:
    return bool(_SECRET_KEY.search(key)) and not _NOT_SECRET_KEY.search(key)


def own_secrets(environment: Mapping[str, str] = os.environ) -> list[str]:
    """The values of this process's secret settings. Very short ones would mask ordinary words."""
    values = []
    for name, value in environment.items():
        if _SECRET_SETTING.search(name) and not name.endswith(("_FILE", "_URL", "_PATH", "PUBLIC_KEY")):
            values.append(value)
        elif name.startswith("OTEL_") and name.endswith("_HEADERS"):
            pairs = (pair.partition("=") for pair in value.replace("%20", " ").split(","))
            values += [v.rpartition(" ")[2] for k, _, v in pairs if re2.search("(?i)auth|key|token", k)]
        elif found := re2.search(r"://[^/:@]*:([^/]+)@", value):
            values.append(found[1])
    return [value.strip() for value in values if len(value.strip()) >= 8]


def _masked(match: Any) -> bytes:
    whole: bytes = match[0]
    if not match.re.groups or match[1] is None:
        return MASK.encode() if whole else whole
    if match[1] in _NOT_A_VALUE:
        return whole
    start, end = (position - match.start() for position in match.span(1))
    return whole[:start] + MASK.encode() + whole[end:]


def _compile(pattern: str, capture: bool = True) -> Any:
    options = re2.Options()
    options.log_errors, options.never_capture = False, not capture
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode() if isinstance(error.args[0], bytes) else error
        raise UsageProblem(f"The redaction pattern {pattern!r} is not valid RE2 syntax: {reason}.") from None
