"""What a voice is given for a written sentence."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from examples.voice.pronunciation import pronounced

pytestmark = pytest.mark.fast


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("2**3", "2 to the power of 3"),
        ("2**3 and 4 ** -1.", "2 to the power of 3 and 4 to the power of minus 1."),
        ("- 5 is the result.", "minus 5 is the result."),
        ("> 0 means success.", "greater than 0 means success."),
        ("If x < y, or x >= -1.", "If x less than y, or x greater than or equal to minus 1."),
        ("Use n-1, x - y, 1e-5 or len(a) - 1.", "Use n minus 1, x minus y, 1e minus 5 or len(a) minus 1."),
        ("3-1 = 2, √2 ≈ 1.4, –5", "3 minus 1 equals 2, root 2 about equals 1.4, minus 5"),
        ("items.length-1", "items.length minus 1"),
        ("b - a, b-a, MAX-1, f(x)-n", "b minus a, b minus a, MAX minus 1, f(x) minus n"),
        ("Use total - items.length here.", "Use total minus items.length here."),
        ("end - start, a.end-start, 10-3, -count", "end dash start, a.end dash start, 10 dash 3, dash count"),
        ("Return end-start.", "Return end dash start."),
        ("(high-low)/2, width-padding*2", "(high dash low) slash 2, width dash padding times 2"),
        ("Use `line-offset`.", "Use line dash offset."),
        ("+ 1", "plus 1"),
        ("a&&!b, !!c", "a and and not b, not not c"),
        ("a ? b : c ?? d", "a question mark b: c double question mark d"),
        ("x ∈ S", "x element of S"),
        ("!=", "not equals"),
        ("f(x)->y", "f(x) arrow y"),
        ("x -= 2*y; i--", "x minus equals 2 times y; i minus minus"),
        ("Write `total - count`.", "Write total minus count."),
        ("if (!ok || a !== b)", "if ( not ok or a not equals equals b)"),
        ("Pass *args and **kwargs.", "Pass star args and star star kwargs."),
        ("## **Fix** the *loop* in `List<int>`", "Fix the loop in List int"),
        ("- Use **x != y**.", "Use x not equals y."),
        ("**Bold over two sentences.", "Bold over two sentences."),
        ("It ends here.**", "It ends here."),
    ],
)
def test_signs_are_spelled_out_and_markdown_is_not(written, said):
    assert pronounced(written, "en") == said


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("x != y の場合", "x ノットイコール y の場合"),
        ("x！＝yの場合", "x ノットイコール yの場合"),
        ("値は -1 です。", "値は マイナス 1 です。"),
        ("値は－1です。", "値は マイナス 1です。"),
        ("もし`!ok`ならend-startです。", "もし ノット okならend ハイフン startです。"),
        ("すごい!Pythonで1～5回。", "すごい!Pythonで1～5回。"),
        ("2**3は8です。", "2 の 3 乗は8です。"),
        ("これは**重要**です！", "これは重要です！"),
    ],
)
def test_japanese_gets_japanese_words(written, said):
    assert pronounced(written, "ja") == said


@pytest.mark.parametrize(
    "text",
    [
        "A well-known UTF-8 fault - a bad one - of 2024-01-02!",
        "Run it with --force.",
        "A built-in, read-only, high-level fix for an off-by-one error.",
        "Why? No!",
    ],
)
def test_ordinary_punctuation_is_left_to_the_voice(text):
    assert pronounced(text, "en") == text


@pytest.mark.parametrize("before", ["Results:", "- 3 tests fail."])
def test_in_a_list_a_dash_before_a_number_is_no_minus(before):
    assert pronounced("- 5 pass.", "en", before) == "5 pass."


@pytest.mark.parametrize("language", ["en", "ja"])
def test_no_two_operators_are_said_alike(language):
    operators = [*"+-*/%=<>&|^", "**", "//", "==", "===", "!=", "!==", "<=", ">=", "<<", ">>", "-=", "||"]
    said = {"".join(filter(str.isalnum, pronounced(f"x {each} y", language))) for each in ["", *operators]}
    assert len(said) == len(operators) + 1


OPERANDS = st.sampled_from(["a", "b", "I", "1", "2.5", "n1", "total", "MAX", "a.b", "f(x)", "x[0]", "合計"])


@given(OPERANDS, OPERANDS, st.sampled_from([" - ", " -", "-"]))
def test_a_minus_is_never_skipped(left, right, minus):
    assert re.search("minus|dash", pronounced(left + minus + right, "en"))


@given(st.text("xZ3あ *`-<>!=#~(.", max_size=30), st.sampled_from(["en", "ja"]))
def test_no_letter_or_digit_is_lost(text, language):
    said = iter(pronounced(text, language))
    assert all(character in said for character in filter(str.isalnum, text))
