"""Turns a written sentence into what a voice should say.

The engines skip most signs, so that `x < y` and `x > y` would sound alike. Markdown's marks are therefore
taken out first, and the signs that remain are spelled out as words.
"""

import re
from typing import Literal

Language = Literal["en", "ja"]

_WORDS = {
    "!=": ("not equals", "ノットイコール"),
    "≠": ("not equals", "ノットイコール"),
    "≈": ("about equals", "ニアリーイコール"),
    "<=": ("less than or equal to", "小なりイコール"),
    "≤": ("less than or equal to", "小なりイコール"),
    ">=": ("greater than or equal to", "大なりイコール"),
    "≥": ("greater than or equal to", "大なりイコール"),
    "<<": ("shift left", "左シフト"),
    ">>": ("shift right", "右シフト"),
    "->": ("arrow", "アロー"),
    "=>": ("arrow", "アロー"),
    "→": ("arrow", "アロー"),
    "||": ("or", "オア"),
    "=": ("equals", "イコール"),
    "<": ("less than", "小なり"),
    ">": ("greater than", "大なり"),
    "+": ("plus", "プラス"),
    "−": ("minus", "マイナス"),
    "±": ("plus or minus", "プラスマイナス"),
    "×": ("times", "かける"),
    "÷": ("divided by", "わる"),
    "√": ("root", "ルート"),
    "∞": ("infinity", "無限大"),
    "¬": ("not", "ノット"),
    "*": ("star", "アスタリスク"),
    "/": ("slash", "スラッシュ"),
    "%": ("percent", "パーセント"),
    "&": ("and", "アンド"),
    "|": ("pipe", "パイプ"),
    "^": ("caret", "キャレット"),
    "~": ("tilde", "チルダ"),
    "#": ("hash", "シャープ"),
    "@": ("at", "アット"),
}
"""A sign that is not listed, such as `+=`, is read one character at a time."""
_SIGN = re.compile("|".join(map(re.escape, sorted(_WORDS, key=len, reverse=True))))
_HALF_WIDTH = str.maketrans("＝＜＞＋－＊／％＆｜＾＃＠≦≧", "=<>+-*/%&|^#@≤≥")

# A line's mark comes before a space. Before a number, `-` and `>` may as well be signs.
_LINE_MARK = re.compile(r"^(?:#+|[-*+>]) ")
_SIGNED_NUMBER = re.compile(r"[->] \.?\d")
_EMPHASIS = re.compile(r"(?<![\w)\]*])(\*{1,3}|~~)(?=[^\s*])(.+?)(?<![\s*])\1(?![\w(*])", re.ASCII)
_EMPHASIS_OF_SEVERAL_SENTENCES = re.compile(r"^\*\*(?![\sa-z])|(?<=[.!?。？])\*+$")
_TAG = re.compile(r"</?(\w+)/?>")
_CODE = re.compile(r"`+([^`]*)`*")

# `-`, `*` and `!` mean several things, and their neighbours tell which.
_POWER = re.compile(r"(?<=[\w)\]])( ?)\*\*\1(-?\w+(?:\.\w+)?|(?=\())", re.ASCII)
_TIMES = re.compile(r"(?<=[\d)\]])( ?)\*\1(?=[\w(-])|(?<=\w)( ?)\*\2(?=-?[\d(])", re.ASCII)
_NOT = re.compile(r"(?:^|(?<=[\s(=]))!(?=[\w(])", re.ASCII)
_MINUS = re.compile(
    r"""
      (?<!\w) – (?=\d) | (?<=\d) - (?=[\d.]+\s?=)       # –1 as a word processor writes it, 3-1 = 2
    | (?<![\w-]) - (?= \s?\.?\d | [a-z]\b | \( )       # -1, total - 1, -x
    | (?: (?<=\b[a-z]) | (?<=\de) ) - (?=\d)           # n-1 and 1e-5, but neither UTF-8 nor a date
    | (?<=[\w)\]]\s) - (?=\s[b-z]\b)                   # x - y, but no dash between words
    | - (?==) | (?<=\w) - (?=-(?![\w-])) | (?<=\w-) - (?![\w-])      # x -= y, i--
    """,
    re.VERBOSE | re.ASCII,
)


def pronounced(sentence: str, language: Language, before: str = "") -> str:
    """`before` is the sentence before this one, which tells a list's item from a negative number."""
    text = _without_markdown(sentence, before).translate(_HALF_WIDTH).replace("！=", "!=")
    text = _POWER.sub(lambda power: _to_the_power(power[2], language), text)
    for pattern, sign in ((_TIMES, "×"), (_NOT, "¬"), (_MINUS, "−")):
        text = pattern.sub(sign, text)
    text = _SIGN.sub(lambda sign: f" {_WORDS[sign[0]][language == 'ja']} ", text)
    return re.sub(r" (?=[.,;:!?](?: |$))", "", " ".join(text.split()))


def _without_markdown(text: str, before: str) -> str:
    is_in_list = before.endswith((":", "：")) or _LINE_MARK.match(before)
    if is_in_list or not _SIGNED_NUMBER.match(text):
        text = _LINE_MARK.sub("", text)
    text = _EMPHASIS_OF_SEVERAL_SENTENCES.sub("", _EMPHASIS.sub(r"\2", text))
    text = _CODE.sub(lambda code: code[1].replace(" - ", " − "), text)
    return _TAG.sub(r" \1 ", text)


def _to_the_power(exponent: str, language: Language) -> str:
    if language == "en":
        return f" to the power of {exponent}"
    if exponent:
        return f" の {exponent} 乗"
    return " のべき乗 "
