"""How long values are cut, and that a cut lets no secret through."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetree.tracing.policy import content
from onetree.tracing.policy.redaction import MASK, Redactor
from tests.harness.credentials import key
from tests.harness.masking_corpus import cases

pytestmark = [pytest.mark.fast, pytest.mark.library]


@given(st.integers(150, 210))
def test_a_cut_cannot_halve_a_credential(start):
    assert key(48)[:6] not in content.shorten(f"{'.' * start}sk-{key(48)} and more", 200, Redactor())


@pytest.mark.parametrize(
    "secret",
    [f"https://aws:{key(999)}.{key(998)}@host", f"BEGIN {key(9)} {'word ' * 900} END", f"eyJ{key(900)}.a.b"],
    ids=["address", "own pattern", "JWT"],
)
def test_a_cut_leaves_nothing_of_a_secret_that_goes_on_far_beyond_it(secret):
    kept = content.shorten(f"{'. ' * 60}{secret}{' .' * 5000}", 200, Redactor([r"BEGIN .*? END"]))
    assert secret[6:12] not in kept.replace("https://aws:", "")
    assert secret[14:22] not in kept


def test_masks_that_shorten_a_text_do_not_pull_half_a_secret_before_the_cut():
    for gap in range(0, 400, 7):
        text = f"sk-{key(900)} {'.' * gap} postgres://me:Tulip!2026@db {'. ' * 900}"
        assert "Tu" not in content.shorten(text, 950, Redactor())


@pytest.mark.parametrize("member", [{"key": key(300)}, {"chat": ["Your token?", key(300)]}])
def test_half_a_key_is_not_kept_when_only_its_place_in_json_shows_it_to_be_one(member):
    text = json.dumps(member | {"pages": ["word " * 400] * 150})
    kept = content.shorten(text, content.MAX_VALUE, Redactor())
    assert key(300)[:8] not in kept
    assert len(json.loads(kept)["pages"]) == 150


def test_a_private_key_stays_masked_when_its_header_is_among_the_items_that_are_cut():
    lines = [key(64 + number)[:64] for number in range(25)]
    private_key = ["-----BEGIN PRIVATE KEY-----", *lines, "-----END PRIVATE KEY-----"]
    text = json.dumps(["a line of a file"] * 500 + private_key + ["a line of a file"] * 3150)
    kept = json.loads(content.shorten(text, content.MAX_VALUE, Redactor()))
    assert set(kept[1:]) == {MASK, private_key[-1], "a line of a file"}


def test_json_with_a_very_long_key_is_cut_too():
    assert len(content.shorten(json.dumps({"word " * 9000: 1}), 2000, Redactor())) < 2050


def test_masking_reads_what_is_kept_and_reads_it_once():
    read = []
    redactor = Redactor([lambda text: read.append(text) or text])
    history = [{"role": "tool", "content": f"{number} {'word ' * 2000}"} for number in range(400)]
    kept = json.loads(content.shorten(json.dumps({"messages": history}), content.MAX_VALUE, redactor))
    assert kept["messages"][-1]["content"].startswith("399 word")
    assert sum(map(len, read)) < 1.25 * content.MAX_VALUE

    read.clear()
    history.append({"role": "user", "content": "And now?"})
    content.shorten(json.dumps({"messages": history}), content.MAX_VALUE, redactor)
    assert [text for text in read if not text.startswith("…[cut")] == ["And now?"]


def test_a_growing_history_is_masked_as_if_it_came_at_once():
    chance = random.Random(0)
    texts = [case.text for case in cases("secrets") + cases("harmless")] + ["Your password?", key(20)] * 50
    remembering = Redactor()
    history = []
    for _ in range(25):
        history += [{"role": "user", "content": text} for text in chance.sample(texts, chance.randint(1, 3))]
        assert remembering.mask(json.dumps(history)) == Redactor().mask(json.dumps(history))


@pytest.mark.parametrize("start", [0, 1, 499, 500])
def test_inline_media_becomes_a_note_wherever_it_starts(start):
    before = "é" * start
    assert content.shorten(f"{before}{key(1000)}", 2000, Redactor()) == f"{before}[base64 data, 750 bytes]"
    assert content.shorten(f"{before}data:image/png;base64,{key(64)}", 2000, Redactor()).endswith(
        "png, 48 bytes]"
    )


def test_a_long_history_stays_json_and_keeps_its_newest_messages():
    history = [{"role": "user", "content": f"{number} {'word ' * 45}"} for number in range(400)]
    mark, *kept = json.loads(content.shorten(json.dumps(history), content.MAX_VALUE, Redactor()))
    assert (mark, kept) == (f"…[cut: {400 - len(kept)} earlier items]", history[-len(kept) :])
    assert len(kept) > 200
