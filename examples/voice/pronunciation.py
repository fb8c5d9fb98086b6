"""Turns a written sentence into what a voice should say.

The engines skip most signs, so that `x < y` and `x > y` would sound alike. Markdown's marks are therefore
taken out first, and the signs that remain are spelled out as words.
"""

import re
import unicodedata
from typing import Literal

Language = Literal["en", "ja"]

_DASH = "\N{HYPHEN}"
"""Stands for a `-` that is said as "dash"."""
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
    " ?": ("question mark", "クエスチョン"),
    " ??": ("double question mark", "ダブルクエスチョン"),
    "=": ("equals", "イコール"),
    "<": ("less than", "小なり"),
    ">": ("greater than", "大なり"),
    "+": ("plus", "プラス"),
    "−": ("minus", "マイナス"),
    _DASH: ("dash", "ハイフン"),
    "±": ("plus or minus", "プラスマイナス"),
    "×": ("times", "かける"),
    "÷": ("divided by", "わる"),
    "√": ("root", "ルート"),
    "∞": ("infinity", "無限大"),
    "¬": ("not", "ノット"),
    "*": ("star", "アスタリスク"),
    "/": ("slash", "スラッシュ"),
    "\\": ("backslash", "バックスラッシュ"),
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

# A line's mark comes before a space. Before a number, it may as well be a sign.
_LINE_MARK = re.compile(r"^(?:#+|[-*+>]) ")
_SIGNED_NUMBER = re.compile(r"[-+*>] \.?\d")
_EMPHASIS = re.compile(r"(?<![\w)\]*])(\*{1,3}|~~)(?=[^\s*])(.+?)(?<![\s*])\1(?![\w(*])", re.ASCII)
_EMPHASIS_OF_SEVERAL_SENTENCES = re.compile(r"^\*\*(?![\sa-z])|(?<=[.!?。？])\*+$")
_TAG = re.compile(r"</?(\w+)/?>")
_CODE = re.compile(r"`+([^`]*)`*")

# `-`, `*` and `!` mean several things, and their neighbours tell which.
_POWER = re.compile(r"(?<=[\w)\]])( ?)\*\*\1(-?\w+(?:\.\w+)?|(?=\())", re.ASCII)
_TIMES = re.compile(r"(?<=[\d)\]])( ?)\*\1(?=[\w(-])|(?<=\w)( ?)\*\2(?=-?[\d(])", re.ASCII)
_NOT = re.compile(r"(?<![\w!?)\]])!+(?=[A-Za-z0-9_($])")
# The first branch that matches decides. A hyphen that may be a minus is never skipped: in doubt it is "dash".
_HYPHEN = re.compile(
    r"""
      -> | \b\d{4}-\d\d-\d\d\b                                # an arrow, a date
    | \b (?i: utf | sha | iso | rfc | gpt | covid ) -\d       # a name such as UTF-8
    | (?<![\w-]) --(?=[a-z]{2})                               # --force
    | (?P<minus>
          (?<!\w) – (?=\d) | (?<=\d) - (?=[\d.]+\s?=)         # –1 as a word processor writes it, 3-1 = 2
        | (?<![\d-]) - (?=\s?\.?\d) | (?<![\w-]) - (?=[a-z]\b|\()    # items.length-1, total - 1, -x
        | (?<=[)\]]) - | (?<=[)\]]\s) - | (?<=\b[a-z]\s) -    # len(a)-n, len(a) - count, b - a
        | (?<=\b[a-z]) - (?=[a-z]\b)                          # b-a
        | (?<=\w\s) - (?= \s[b-z]\b | \s\w+[_.(\[]\w )        # total - n, total - items.length
        | - (?==) | (?<=\w) - (?=-(?![\w-])) | (?<=\w-) - (?![\w-])  # x -= y, i--
      )
    | (?<![\w.]) (?![a-z]-[a-z]\b) (?P<words> [A-Za-z]+ (?:-[A-Za-z]+)+ ) (?![\w(\[-]|\.\w)
    | (?<=\s) --? (?= \s (?i: an? | the | it | this | that | and | but | or | so | of ) \s\w )    # a pause
    | (?P<unclear> - )
    """,
    re.VERBOSE | re.ASCII,
)
# Only its words tell "well-known" from `end-start`. These are common in compounds, and name no number.
_JOINING_WORDS = """
    anti auto bi co cross de e ex inter multi non pre re self semi sub un
    and as at by down for in of off on or out over so the to under up
    all double full one single third three twenty two zero
    back case cherry command dead deep error fast front hard ill long open quick read real run short side
    type user well
    aware based bound coded compatible defined dependent driven facing friendly hand known level like line
    looking only oriented prone purpose related running safe sensitive specific standing term wide wise
"""
_JOINS = frozenset(_JOINING_WORDS.split())


def pronounced(sentence: str, language: Language, before: str = "") -> str:
    """`before` is the sentence before this one, which tells a list's item from a negative number."""
    text = _without_markdown(sentence, before).translate(_HALF_WIDTH).replace("！=", "!=")
    text = _POWER.sub(lambda power: _to_the_power(power[2], language), text)
    text = _TIMES.sub("×", text)
    text = _NOT.sub(lambda marks: "¬" * len(marks[0]), text)
    text = _HYPHEN.sub(_read_hyphen, text)
    text = _SIGN.sub(lambda sign: f" {_WORDS[sign[0]][language == 'ja']} ", text)
    text = "".join(map(_named, text))
    return re.sub(r" (?=[.,;:!?](?: |$))", "", " ".join(text.split()))


def _read_hyphen(found: re.Match[str]) -> str:
    if found["minus"]:
        return "−"
    if found["unclear"]:
        return _DASH
    if found["words"] and _JOINS.isdisjoint(found["words"].lower().split("-")):
        return found["words"].replace("-", _DASH)
    return found[0]


def _named(character: str) -> str:
    """A mathematical sign with no word of ours, such as `∈`, is said by its name in Unicode."""
    if unicodedata.category(character) == "Sm" and character != "～":  # That is punctuation in Japanese.
        return f" {unicodedata.name(character).lower()} "
    return character


def _without_markdown(text: str, before: str) -> str:
    is_in_list = before.endswith((":", "：")) or _LINE_MARK.match(before)
    if is_in_list or not _SIGNED_NUMBER.match(text):
        text = _LINE_MARK.sub("", text)
    text = _EMPHASIS_OF_SEVERAL_SENTENCES.sub("", _EMPHASIS.sub(r"\2", text))
    text = _CODE.sub(_read_code, text)
    return _TAG.sub(r" \1 ", text)


def _read_code(code: re.Match[str]) -> str:
    """In code, a hyphen is never punctuation, and a `!` at the start is never the end of an exclamation."""
    text = code[1].replace(" - ", " − ")
    text = re.sub(r"(?<=[A-Za-z]{2})-(?=[A-Za-z])", _DASH, text)
    return re.sub("^!", " !", text)


def _to_the_power(exponent: str, language: Language) -> str:
    if language == "en":
        return f" to the power of {exponent}"
    if exponent:
        return f" の {exponent} 乗"
    return " のべき乗 "
