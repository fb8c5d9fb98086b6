"""What is masked, and what is left alone."""

import json
import random
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetree.errors import UsageProblem
from onetree.tracing.policy import Policy
from onetree.tracing.policy.redaction import MASK, Redactor, is_credential, own_secrets
from onetree.tracing.policy.rules import Rules
from onetree.tracing.policy.scrubbing import Scrubber
from tests.harness.credentials import LABELLED, SHAPES, key
from tests.harness.masking_corpus import cases, generated_passwords, written_blind

pytestmark = [pytest.mark.fast, pytest.mark.library]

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


def in_message(text):
    return json.dumps([{"role": "user", "content": text}])


# The independent texts are for `make bench` alone, so that no failing test can tempt anyone to tune on them.
@pytest.mark.parametrize("wrap", [str, in_message])
def test_the_corpus_loses_its_secrets_and_nothing_else(wrap):
    assert [
        c.line for c in cases("secrets") + written_blind("tuning") if c.leaks_in(mask(wrap(c.text)))
    ] == []
    assert [c.line for c in cases("harmless") if mask(wrap(c.text)) != wrap(c.text)] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            '{ "password":12345678, "token": 15339, "n": 1.50 }',
            '{ "password":"#", "token": 15339, "n": 1.50 }',
        ),
        (r'["\u00e9 {\"a\": 1}", "{\"pwd\": 1234}"]', r'["\u00e9 {\"a\": 1}", "{\"pwd\": \"#\"}"]'),
        ('{"secrets": {"id": "KEY", "mail": ["KEY"]}}', '{"secrets": {"id": "KEY", "mail": ["#"]}}'),
        (
            '[{"key": "token", "value": {"stringValue": "KEY"}}]',
            '[{"key": "token", "value": {"stringValue": "#"}}]',
        ),
        ('[{"text": "Your password?"}, {"text": "KEY"}]', '[{"text": "Your password?"}, {"text": "#"}]'),
        ('{"a": "password=", "id": "KEY"}', '{"a": "password=", "id": "KEY"}'),
        ('{"authorization": "Bearer KEY", "password": "KEY', '{"authorization": "Bearer #", "password": "#'),
        ('It sent {"password": 12345678}.', 'It sent {"password": "#"}.'),
        ('const apiKey =\n  "KEY";', 'const apiKey =\n  "#";'),
        ("https://KEY@host/?password=correct_horse", "https://#@host/?password=#"),
        ("パスワード：\u3000KEYです。トークンは何ですか。", "パスワード：\u3000#です。トークンは何ですか。"),
        ("Cookie: theme=dark; sid=KEY\nHost: shop", "Cookie: #\nHost: shop"),
        ("Authorization: Bearer tulip", "Authorization: Bearer #"),
        ("run --password tulip --fast", "run --password # --fast"),
        ('smtp.login("me", "tulip rose 42")', 'smtp.login("me", "#")'),
        ("ACCESS_KEY = 'aws_access_key_id'", "ACCESS_KEY = 'aws_access_key_id'"),
        ("Uid=sa;Pwd=KEY;User ID=me", "Uid=sa;Pwd=#;User ID=me"),
        ('{"password": "KEY", "address1": "a"}', '{"password": "#", "address1": "a"}'),
        (
            '{"name": "password", "tags": [], "value": "tulip"}',
            '{"name": "password", "tags": [], "value": "#"}',
        ),
        ('["Your password?", "It is Tulip2026."]', '["Your password?", "It is #."]'),
        ("['mysql', '-u', 'root', '-ptulip42']", "['mysql', '-u', 'root', '-p#']"),
        ("%7B%5C%22password%5C%22%3A%5C%22tulip%5C%22%7D", "%7B%5C%22password%5C%22%3A%5C%22#%5C%22%7D"),
        ("?password=tulip%20rose&page=1", "?password=#&page=1"),
        ("password=tulip パスワードです", "password=# パスワードです"),
        (r'["\ud800 token"]', '["? token"]'),
        ("bad token request_id=KEY", "bad token request_id=KEY"),
        ("I love Windows11! Thanks, Agent007! -Bob", "I love Windows11! Thanks, Agent007! -Bob"),
        ('Try "Tulip2026!" or net user bob Tul!p2026 /add', 'Try "#" or net user bob # /add'),
        ("tool -x Tulip2026!", "tool -x #"),
        ("https://git.test/keycloak/commit/KEY", "https://git.test/keycloak/commit/KEY"),
        ("{key: convert_to_fuzzjson(value) for", "{key: convert_to_fuzzjson(value) for"),
        ("License: MIT\nRequires: vine<6.0.0,>=5.0.0", "License: MIT\nRequires: vine<6.0.0,>=5.0.0"),
        ('{"error": "KEY is the token"}', '{"error": "# is the token"}'),
        (r'["Your token?", "\"KEY\""]', r'["Your token?", "\"#\""]'),
        (r'{"Key": "a", "ETag": "\"KEY\""}', r'{"Key": "a", "ETag": "\"KEY\""}'),
        (r'["{\"ask\": \"token\"}", "[1]", "KEY"]', r'["{\"ask\": \"token\"}", "[1]", "#"]'),
        ("鍵 f(token=KEY), g(token=token)", "鍵 f(token=#), g(token=token)"),
    ],
)
def test_only_the_secret_changes(text, expected):
    assert mask(text.replace("KEY", key(24))) == expected.replace("KEY", key(24)).replace("#", MASK)


def test_json_stays_json_with_the_same_structure_whatever_is_masked():
    chance = random.Random(0)
    pieces = [case.text for case in cases("secrets")]
    pieces += ["password", "token", "value", '"', "\\", "\n", "=", ": ", "😀", "1234", "own"]

    def document(depth):
        match chance.randrange(5 if depth else 2):
            case 0:
                return "".join(chance.choices(pieces, [1] * (len(pieces) - 11) + [20] * 11, k=3))
            case 1:
                return chance.choice([12345678, -1.5e30, None, True])
            case 2:
                return [document(depth - 1) for _ in range(3)]
            case 3:
                return {name: document(depth - 1) for name in chance.sample(pieces[-11:-8], 2)}
        return json.dumps(document(depth - 1))

    def outline(value):
        if isinstance(value, dict):
            return tuple(map(outline, value.values()))
        return list(map(outline, value)) if isinstance(value, list) else None

    careless = Redactor([r"\d{4}", r'n.{0,9}", '], ["own"]).mask
    for _ in range(200):
        text = json.dumps([document(3)], ensure_ascii=chance.random() < 0.5)
        assert outline(json.loads(mask(text))) == outline(json.loads(text))
        assert outline(json.loads(careless(text))) == outline(json.loads(text))


@pytest.mark.parametrize("before", ["\n", "は", " \x1b[32m"])
@pytest.mark.parametrize("wrap", [str, in_message])
def test_a_key_is_masked_in_an_address_whatever_escape_comes_before_it(before, wrap):
    def address(secret):
        return "/?q=" + quote(wrap(f"Use{before}SECRET")).replace("SECRET", secret)

    assert mask(address(f"ghp_{key(36)}")) == address(MASK)


@pytest.mark.parametrize("wrap", [str, lambda text: json.dumps(text.split())])
@pytest.mark.parametrize("own", [[], [lambda text: text]])
def test_a_value_that_a_mask_brings_near_a_name_is_masked_at_once(wrap, own):
    text = "password {} and then {}".format
    assert Redactor(own).mask(wrap(text(f"ghp_{key(90)}", "tulip42"))) == wrap(text(MASK, MASK))


def test_masking_twice_changes_nothing():
    chance = random.Random(0)
    texts = [case.text for name in ("secrets", "harmless") for case in cases(name)]
    mask_with_own = Redactor(["act"], ["redacted"]).mask
    for _ in range(300):
        text = chance.choice(["\n", " ", ", "]).join(chance.sample(texts, 2))
        text = chance.choice([str, in_message, repr])(text)
        assert mask(once := mask(text)) == once
    assert mask_with_own(f"{MASK} act") == f"{MASK} {MASK}"


def test_generated_passwords_are_masked_whole():
    passwords = [case for case in generated_passwords(300) if case.line != "a sentence"]
    leaks = [case.text for case in passwords if case.leaks_in(mask(case.text))]
    assert len(leaks) < len(passwords) / 100, leaks


def test_a_heading_is_near_each_cell_of_its_column():
    def table(cell):
        return "id,note,api_key\n" + "".join(f"{row},{'word ' * 60},{cell}\n" for row in range(5))

    assert mask(table(key(24))) == table(MASK)


def test_an_object_that_is_named_as_a_credential_holds_one_however_far_down():
    def document(secret):
        return json.dumps({"secrets": {"a": "word " * 40, "b": "word " * 40, "mail": secret}})

    assert mask(document(key(24))) == document(MASK)


def test_a_private_key_is_masked_up_to_its_short_last_line():
    private_key = "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----".format
    assert mask(private_key(f"{key(64)}\nabcd")) == private_key(MASK)


def test_a_commands_arguments_are_read_together():
    def attributes(secret):
        return {
            "process.command_args": ["node", "a.js", "--api-key", secret, "--model", "gpt-4o"],
            "args": ["mysql", "-u", "root", f"-p{secret}"],
            "url.query": f"code={secret}&state=1",
        }

    assert Policy(Rules()).mask_attributes(attributes(key(24))) == attributes(MASK)


def test_the_ids_of_crewai_stay():
    digest = key(32, "0123456789abcdef")
    ids = {"task_key": digest, "crew_agents": json.dumps([{"key": digest, "agent_key": digest}])}
    assert Policy(Rules()).mask_attributes(ids) == ids
    assert is_credential("WEATHER_KEY", digest)


@pytest.mark.parametrize("wrap", [str, ascii, in_message, lambda text: in_message(in_message(text))])
def test_a_pattern_sees_the_text_as_a_person_reads_it(wrap):
    redactor = Redactor([r"\b\d{3}-\d{2}-\d{4}\b", "Müller"])
    text = "SSN:\n{0}\t{0} of Frau {1}, \x1b[1m{0}\x1b[0m"
    assert redactor.mask(wrap(text.format("123-45-6789", "Müller"))) == wrap(text.format(MASK, MASK))


def test_a_pattern_sees_an_address_as_a_person_reads_it():
    redactor = Redactor(["Müller", "山田", r"\b\d{3}-\d{2}\b"])
    address = "/?a=M%C3%BCller&b=%e5%b1%b1%e7%94%b0%E3%81%A7&c=%0A123-45"
    assert redactor.mask(address) == f"/?a={MASK}&b={MASK}%E3%81%A7&c=%0A{MASK}"


def test_a_pattern_may_name_a_key_of_json():
    redactor = Redactor([r'"ssn": "([^"]+)"'])
    assert redactor.mask('{"ssn": "1 2", "a": "1 2"}') == f'{{"ssn": "{MASK}", "a": "1 2"}}'


def test_a_pattern_may_name_the_key_of_an_attribute():
    scrubber = Scrubber(Redactor([r'"ssn": "([^"]+)"']))
    assert scrubber.attributes({"ssn": "1 2", "a": "1 2"}) == {"ssn": MASK, "a": "1 2"}


def test_json_of_any_depth_is_masked():
    text = '{"secret":' * 5000 + '"{}"' + "}" * 5000
    assert mask(text.replace("{}", key(24))) == text.replace("{}", MASK)


def test_an_attribute_is_judged_like_a_member_of_json():
    secret = [("db.password", 12345678), ("x-api-key", [key(9)]), ("token", key(20)), ("a.secret", "tulip")]
    harmless = [("token", 15339), ("api_key", "<YOUR_KEY>"), ("password", True), ("sort_key", key(30))]
    for pairs, expected in ((secret, True), (harmless, False)):
        for name, value in pairs:
            assert is_credential(name, value) == (MASK in mask(json.dumps({name: value}))) == expected, name


def test_keys_that_look_secret_are_told_from_token_counts():
    value = "Zq81vTkd02LmXp7c"
    secret = ["http.request.header.authorization", "db.password", "x-api-key", "apiKey", "token"]
    harmless = ["gen_ai.usage.input_tokens", "gen_ai.server.time_to_first_token", "public_key"]
    assert [key for key in secret + harmless if is_credential(key, value)] == secret


def test_own_settings_and_own_patterns_are_masked():
    settings = {"ONETREE_TOKEN": "plain words", "DB": "pg://me:pass-word@db", "HOME": "/home/somebody"}
    redactor = Redactor([r"card (\d{4})"], own_secrets(settings))
    assert (
        redactor.mask("plain%20words pass-word card 1234 /home/somebody")
        == f"{MASK} {MASK} card {MASK} /home/somebody"
    )
    named = {"PGPASSWORD": "a" * 8, "AZURE_OPENAI_KEY": "b" * 8, "LANGFUSE_PUBLIC_KEY": "c" * 8}
    assert own_secrets(named) == ["a" * 8, "b" * 8]
    harmless = {"SORT_KEY": "timestamp", "PWD": "/data2/app", "USE_AUTH": "keycloak", "API_KEY": "password"}
    assert own_secrets(harmless) == []
    unusual = {"DB_PASSWORD": "MY_PASS_WORD", "AWS_SECRET_ACCESS_KEY": f"/abc/{key(35)}"}
    assert own_secrets(unusual) == list(unusual.values())
    assert own_secrets({"OTEL_EXPORTER_OTLP_HEADERS": f"a=production,Authorization=Basic%20{key(9)}"}) == [
        key(9)
    ]
    with pytest.raises(UsageProblem, match="RE2"):
        Redactor([r"(a)\1"])
