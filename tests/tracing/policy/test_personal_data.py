"""ONETREE_REDACT_PERSONAL, and a masking function of the user's own."""

import json
import logging

import pytest
from opentelemetry.instrumentation.utils import is_instrumentation_enabled

from onetree.tracing.policy import Policy
from onetree.tracing.policy.redaction import MASK, Redactor
from onetree.tracing.policy.redaction.personal import PERSONAL
from onetree.tracing.policy.rules import Rules
from tests.harness.credentials import SHAPES
from tests.harness.masking_corpus import written_blind

pytestmark = [pytest.mark.fast, pytest.mark.library]

mask = Redactor(PERSONAL).mask


@pytest.mark.parametrize("wrap", [str, lambda text: json.dumps([{"content": f"Note:\n{text}"}])])
def test_the_corpus_loses_its_personal_data_and_nothing_else(wrap):
    for case in written_blind("personal"):
        masked = mask(wrap(case.text))
        assert (masked != wrap(case.text)) == bool(case.secrets), case.text
        # The domain of an address may be in the text once more.
        assert not any(secret[:6] in masked or secret in masked for secret in case.secrets), masked


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("電話は０９０ー１２３４ー５６７８、メールはtaro@example.co.jpです", "電話は#、メールは#です"),
        ("since 2024 4111 1111 1111 1111 12/28", "since 2024 # 12/28"),
        ("4111 1111 1111 1112 fails Luhn's check", "4111 1111 1111 1112 fails Luhn's check"),
        ("BE68 5390 0754 7034 EUR, not BE69 5390 0754 7034", "# EUR, not BE69 5390 0754 7034"),
        ('{"phone": 4155552671, "id": 4155552671}', '{"phone": "#", "id": 4155552671}'),
        ('{"bob@example.com": 1}', '{"#": 1}'),
        (r"it printed 'a\nbob@example.com'", r"it printed 'a\n#'"),
        ("https://shop.example?to=bob%40example.com&n=1", "https://shop.example?to=#&n=1"),
    ],
)
def test_only_the_personal_data_changes(text, expected):
    assert mask(text) == expected.replace("#", MASK)


def test_a_function_gets_readable_texts_without_credentials_and_leaves_the_structure_alone():
    def attributes(text):
        messages = [{"role": "user", "parts": [{"type": "text", "content": text}]}]
        return {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(messages), "a": [text]}

    masked = Policy(Rules(mask=str.upper)).mask_attributes(attributes(f"müller\n{SHAPES[0]}"))
    assert masked == attributes(f"MÜLLER\n{MASK.upper()}")


@pytest.mark.parametrize("function", [lambda text: {}[text], lambda text: None])
def test_a_value_is_withheld_if_the_function_fails_and_the_log_does_not_quote_it(function, caplog):
    policy = Policy(Rules(mask=lambda text: function(text) if "Ada" in text else text))
    with caplog.at_level(logging.WARNING):
        masked = policy.mask_attributes({"a": "Ada", "b": '["ok", "Ada"]', "c": "Ada " * 20_000, "d": "ok"})
    assert (masked["a"], masked["b"], masked["d"]) == (MASK, MASK, "ok")
    assert "Ada" not in masked["c"] + caplog.text
    assert caplog.text.count("a value is withheld") == 1


def test_what_a_function_does_is_not_traced_and_does_not_call_it_again():
    def function(text):
        return f"{is_instrumentation_enabled()} {redactor.mask('a span of its own')}"

    redactor = Redactor([function])
    assert redactor.mask("text") == f"False {MASK}"
