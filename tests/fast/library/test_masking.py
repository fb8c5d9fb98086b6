"""What is masked, what is left alone, and how long values are cut."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetree.errors import UsageProblem
from onetree.tracing import content
from onetree.tracing.redaction import MASK, Redactor, is_secret_key, own_secrets
from tests.harness.credentials import LABELLED, SHAPES, key

mask = Redactor().mask


@given(
    st.sampled_from(
        [(shape, shape) for shape in SHAPES] + [(each.format(key(14)), key(14)) for each in LABELLED]
    ),
    st.text(),
    st.sampled_from([" ", "\n", "は", '"']),
    st.integers(0, 2),
)
def test_a_credential_is_masked_wherever_it_stands(planted, before, gap, encodings):
    text = f"{before}{gap}{planted[0]}{gap}end"
    for _ in range(encodings):  # as in a tool's result inside a message
        text = json.dumps(text, ensure_ascii=False)
    masked = mask(text)
    assert planted[1] not in masked
    assert mask(masked) == masked
    if encodings:
        assert json.loads(masked).rstrip('"').endswith("end")


@pytest.mark.parametrize(
    "text",
    [
        'max_tokens=4096, "inputTokens": 12345, token_count: 1200',
        "api_key: The key to use. Defaults to api_key=None",
        "The bearer of this task-based-workflow-description asks about scikit-learn",
        "http://127.0.0.1:9001/a@b and 62a6690516011240cca9126cad4c4d27",
        "パスワードを忘れた",
    ],
)
def test_ordinary_text_stays(text):
    assert mask(text) == text


def test_keys_that_look_secret_are_told_from_token_counts():
    assert all(
        map(
            is_secret_key,
            ["http.request.header.authorization", "db.password", "x-api-key", "apiKey", "token"],
        )
    )
    assert not any(
        map(is_secret_key, ["gen_ai.usage.input_tokens", "gen_ai.server.time_to_first_token", "public_key"])
    )


def test_own_settings_and_own_patterns_are_masked():
    settings = {"ONETREE_TOKEN": "plain words", "DB": "pg://me:pass-word@db", "HOME": "/home/somebody"}
    redactor = Redactor([r"card (\d{4})"], own_secrets(settings))
    assert (
        redactor.mask("plain%20words pass-word card 1234 /home/somebody")
        == f"{MASK} {MASK} card {MASK} /home/somebody"
    )
    named = {"PGPASSWORD": "a" * 8, "AZURE_OPENAI_KEY": "b" * 8, "LANGFUSE_PUBLIC_KEY": "c" * 8}
    assert own_secrets(named) == ["a" * 8, "b" * 8]
    with pytest.raises(UsageProblem, match="RE2"):
        Redactor([r"(a)\1"])


@given(st.integers(150, 210))
def test_a_cut_cannot_halve_a_credential(start):
    assert key(48)[:6] not in content.shorten(f"{'.' * start}sk-{key(48)} and more", 200, mask)


def test_a_long_history_stays_json_and_keeps_its_newest_messages():
    history = [{"role": "user", "content": f"{number} {'word ' * 45}"} for number in range(400)]
    mark, *kept = json.loads(content.shorten(json.dumps(history), content.MAX_VALUE, mask))
    assert (mark, kept) == (f"…[cut: {400 - len(kept)} earlier items]", history[-len(kept) :])
    assert len(kept) > 200
