"""Where the speech agent ends a sentence."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from examples.voice.sentences import MAX_SENTENCE, Splitter

pytestmark = pytest.mark.fast


def split(*chunks):
    splitter = Splitter()
    return [sentence for chunk in chunks for sentence in splitter.feed(chunk)] + splitter.close()


@pytest.mark.parametrize(
    "marked",
    [
        "One. |Two! |Three?! |Four",
        "Pi is 3.14 here. |Call a.b() first. |Then a.b(). |It was 3. |See main.py.",
        "Use x != y, a?.b or c ? d : e. |Run ls . and wait... |Done.",
        'She said "Stop." |Dr. Lee did, e.g. at once. |(Really.) |**Yes.** |No.',
        "こんにちは。|円周率は3.14です！|本当？|「はい。」|a.b()を呼びます。",
        "そうですか?|はい!|値は３．１４です．|次です.|終わり",
        "「本当？」と聞いた。|「はい。そうです。」と答えた。|本当？って何。|（注意！）を見る。",
        "println! マクロを使う。|まず `vec!` を使う。|Option? を返す。|Thank you! |次です。|x ！＝ y です。",
        'The U.S. build fails. |J. Lee has a Ph.D. in it. |"Why?" she asked. |Use println! here.',
        "See Fig. 3, etc. and so on, etc. |It was no. |It fails. |try again.",
        "On Jan. 5, Gen. Lee set the max. size to approx. 3 MB. |Mt. Fuji is next.",
        '"本当？"と聞いた。|Println! マクロを使う。|empty? メソッドを呼ぶ。',
        "「閉じない。引用\n|次。|終わり",
        "Steps\n|1. Open it\n|2. Close it",
        "A line that was\nwrapped.\r\n\r\n|Next one.\r\n",
    ],
)
def test_a_text_is_split_at_the_marks(marked):
    text, sentences = marked.replace("|", ""), [" ".join(piece.split()) for piece in marked.split("|")]
    assert split(text) == split(*text) == sentences


def test_rules_fences_and_dots_are_no_sentences_but_other_signs_are():
    assert split("---\nYes.\n\n```\n。。。") == ["Yes."]
    assert split("Use\n!=\nNot\n--\n});") == ["Use", "!=", "Not", "--", "});"]


def test_a_sentence_is_given_as_soon_as_the_next_character_settles_it():
    splitter = Splitter()
    assert [splitter.feed(chunk) for chunk in ("It is 3.", "14.", " So")] == [[], [], ["It is 3.14."]]


def test_an_endless_sentence_is_cut_at_a_pause():
    assert split("word " * 20 + "and, " + "more " * 30) == ["word " * 20 + "and,", ("more " * 30).strip()]


pieces = st.sampled_from([*'aZ3.!?。．！「」"),、 \n\rとあ漢＝', "e.g", "word " * 20, "x" * 190])
texts = st.lists(pieces, max_size=40).map("".join)


@given(texts, st.integers(1, 250))
def test_chunks_make_no_difference(text, size):
    assert split(*(text[at : at + size] for at in range(0, len(text), size))) == split(text)


@given(texts)
def test_no_letter_is_lost_and_no_sentence_is_too_long(text):
    sentences = split(text)
    assert list(filter(str.isalnum, "".join(sentences))) == list(filter(str.isalnum, text))
    assert all(len(sentence) <= MAX_SENTENCE for sentence in sentences)
