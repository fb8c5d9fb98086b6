"""Tells a reply to a request for input from a new question."""

import re

_PREFIX = re.compile(r"/(reply|ask)(?:\s+|$)(.*)", re.I | re.S)
_OPENS_A_QUESTION = re.compile(
    r"(how (do|does|can|should|is|are)|(what|why|where|who)('s| is| are| do| does| can)|(can|could) (i|you)"
    r"|is there|explain|tell me|show me)\b",
    re.I,
)
_ENDS_A_JAPANESE_QUESTION = re.compile(r"[ぁ-ん]([?？]|すか。?)$|教えて")


def read_line(line: str) -> tuple[str, bool]:
    """What the line says, and whether it is a reply if an agent waits for one.

    A whole question is no reply, but a word or two with a question mark is. /reply and /ask decide outright.
    """
    prefixed = _PREFIX.fullmatch(line)
    if prefixed:
        return prefixed[2], prefixed[1].lower() == "reply"
    is_worded_as_question = line.endswith(("?", "？")) or _OPENS_A_QUESTION.match(line)
    is_whole_question = is_worded_as_question and len(line.split()) > 2
    return line, not (is_whole_question or _ENDS_A_JAPANESE_QUESTION.search(line))
