"""Patterns for email addresses, phone numbers, card numbers and IBANs, in English and Japanese text."""

import re
import unicodedata

from onetree.tracing.policy.redaction.engine import Pattern

# Japanese text often has digits and signs in full width, and no space around a number.
_DIGIT = "[0-9０-９]"
_DASH = "[-‐‑–−－ー]"
_GAP = f"(?:{_DASH}|[ .\u00a0\u3000])"
_OPEN = "[(（]"
_CLOSE = "[)）]"
_LETTER = "0-9A-Za-z０-９Ａ-Ｚａ-ｚÀ-ÖØ-öø-ž"
_FILE_TYPES = ("png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "service", "json", "py")
_PHONE_WORDS = (
    r"phone|mobile|whatsapp|\b(?:tel|cell|fax|(?:call|text|reach) (?:me|us)|my number)\b"
    "|電話|携帯|連絡先|ＴＥＬ"
)


def _digits(text: str) -> str:
    return re.sub(r"\D", "", unicodedata.normalize("NFKC", text))


def _stands_alone(text: str, start: int, end: int) -> bool:
    """Whether a number is no part of a longer one, such as an id, a version or a fraction."""
    before = text[max(0, start - 2) : start]
    after = text[end : end + 2]
    is_joined_before = re.search(r"[0-9A-Za-z０-９_]$|[0-9A-Za-z]-$|\d\.$", before)
    is_joined_after = re.match(r"[0-9A-Za-wyz０-９_]|[.-]\d|-[a-f]", after)  # An extension starts with x.
    return not (is_joined_before or is_joined_after)


def _is_email(text: str, start: int, end: int) -> bool:
    address = text[start:end]
    is_login = address.startswith("git@") or re.search(
        r"://[^\s/?]*:[^\s/]*$", text[max(0, start - 80) : start]
    )
    return not is_login and address.rpartition(".")[2] not in _FILE_TYPES


def _is_phone(text: str, start: int, end: int) -> bool:
    number = text[start:end]
    is_date_or_amount = re.match(r"\d{4}-\d\d-\d\d\b|\d\d[.-]\d\d[.-]\d{4}\b|\+\d{4,}\.\d+$", number)
    return len(_digits(number)) >= 7 and not is_date_or_amount and _stands_alone(text, start, end)


def _is_whole_phone(text: str, start: int, end: int) -> bool:
    """With no word to announce it, a number needs its area code."""
    return len(_digits(text[start:end])) >= 10 and _is_phone(text, start, end)


def _is_card(text: str, start: int, end: int) -> bool:
    """Luhn's check, which every card's number passes."""
    digits = [int(digit) for digit in reversed(_digits(text[start:end]))]
    doubled = [sum(divmod(digit * 2, 10)) for digit in digits[1::2]]
    return sum(digits[::2] + doubled) % 10 == 0 and _stands_alone(text, start, end)


def _is_iban(text: str, start: int, end: int) -> bool:
    """The check of ISO 13616."""
    iban = re.sub(r"[ -]", "", text[start:end])
    number = "".join(str(int(character, 36)) for character in iban[4:] + iban[:4])
    return len(iban) >= 15 and int(number) % 97 == 1


_CARD_START = f"[2-6２-６]{_DIGIT}{{3}}"
_IN_FOURS = f"{_CARD_START}(?:{_GAP}{_DIGIT}{{4}}){{3}}"
_GROUPS = rf"(?:{_GAP}?(?:{_OPEN}{_DIGIT}{{1,4}}{_CLOSE}{_GAP}?)?{_DIGIT}{{1,4}})"
PERSONAL = (
    Pattern(
        rf"[{_LETTER}_](?:[{_LETTER}_.+．-]|'[A-Za-z])*[@＠](?:[{_LETTER}-]+[.．])+[A-Za-zａ-ｚ]{{2,}}",
        _is_email,
    ),
    # Cards are written in fours, or as American Express and Diners write theirs, or with no gaps.
    Pattern(_IN_FOURS, _is_card),
    Pattern(rf"{_IN_FOURS}{_GAP}{_DIGIT}{{3}}", _is_card),
    Pattern(rf"{_DIGIT}{{4}} ({_IN_FOURS})", _is_card),  # after a year, which the first takes for a group
    Pattern(rf"{_CARD_START}(?:{_GAP}{_DIGIT}{{6}}{_GAP}{_DIGIT}{{4,5}}|{_DIGIT}{{9,15}})", _is_card),
    Pattern(r"\b[A-Z]{2}\d\d(?:[ -]?[A-Z0-9]{4}){2,7}(?:[ -]?[A-Z0-9]{1,3})?\b", _is_iban),
    # The same without a short last group, which may be the next word, and in lower case.
    Pattern(
        r"\b[A-Za-z]{2}\d\d[ -]?[A-Za-z0-9]{4}(?:[ -]?\d[A-Za-z0-9]{3}){1,6}(?:[ -]?\d{1,3})?\b", _is_iban
    ),
    # A phone number has a country's code, or a national 0, or North America's form, or a word before it.
    Pattern(rf"[+＋][1-9１-９]{_DIGIT}{{0,2}}{_GROUPS}{{2,6}}", _is_whole_phone),
    Pattern(
        rf"{_OPEN}?[0０][1-9１-９]{_DIGIT}{{0,3}}(?:{_GAP}|{_OPEN}|{_CLOSE} ?){_DIGIT}{{1,4}}"
        rf"(?:{_GAP}|{_CLOSE})?{_DIGIT}{{3,4}}"
        rf"|[0０][1-9１-９]{_DIGIT}{{8,9}}|0[1-9](?:[ .]\d\d){{4}}",
        _is_whole_phone,
    ),
    Pattern(
        r"(?:1[ .-])?(?:\([2-9]\d\d\) ?|[2-9]\d\d[.-])\d{3}[ .-]\d{4}|[2-9]\d\d [2-9]\d\d \d{4}", _is_phone
    ),
    Pattern(rf"(?i:{_PHONE_WORDS})[^0-9０-９\n(（+＋]{{0,16}}([+＋]?{_GROUPS}{{2,6}})", _is_phone),
)
