"""Stand-ins for user and session ids that must be masked. One mask would merge all users into one."""

import hmac
import os
import re

from onetree.tracing import keys

KEY_VARIABLE = "ONETREE_PSEUDONYM_KEY"
ID_KEYS = (keys.SESSION, keys.USER, "langfuse.session.id", "langfuse.user.id", keys.CONVERSATION)
"""The attributes that a backend groups traces by."""
PREFIX = "anon-"
LENGTH = 20
"""The letters after the prefix."""

# A pseudonym has no digits, so that no pattern for numbers finds a part of it.
_LETTERS = str.maketrans("0123456789", "ghijklmnop")
_PSEUDONYM = re.compile(f"{PREFIX}[a-p]{{{LENGTH}}}")


def pseudonym(real_id: str) -> str | None:
    """The same text for the same id, in every process that has the same key. None if there is no key."""
    key = os.environ.get(KEY_VARIABLE, "").strip() or os.environ.get("LANGFUSE_SECRET_KEY", "").strip()
    if not key:
        return None
    digest = hmac.digest(os.fsencode(key), real_id.encode(errors="replace"), "sha256")
    return PREFIX + digest.hex()[:LENGTH].translate(_LETTERS)


def is_pseudonym(text: str) -> bool:
    return _PSEUDONYM.fullmatch(text) is not None
