"""Settings as people really save and type them."""

import os
import re

import pytest

from onetree.errors import UsageProblem
from onetree.settings import Settings, load_settings
from tests.harness.processes import ROOT

pytestmark = pytest.mark.fast

CLEAN = "ONETREE_MODEL=openai:Qwen3\nLANGFUSE_PUBLIC_KEY=pk-lf-1\nLANGFUSE_SECRET_KEY=sk-lf-2\nLANGFUSE_HOST=http://localhost:3000\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(dotenv, **env):
        (tmp_path / ".env").write_bytes(dotenv.encode() if isinstance(dotenv, str) else dotenv)
        monkeypatch.setattr(os, "environ", {**env})
        load_settings.cache_clear()
        return load_settings()

    monkeypatch.chdir(tmp_path)
    yield load
    load_settings.cache_clear()


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").strip(),
        CLEAN.replace("=", " = ").replace("\n", "  # a comment\n\n"),
        re.sub(r"(\w+)=(.*)", r'export \1=" \2 "', CLEAN),
        re.sub(r"\w+=", lambda name: name[0].lower(), CLEAN),
        CLEAN.replace("openai:", "OpenAI: ").replace("http://localhost:3000", "HTTP://localhost:3000/"),
        CLEAN + "ONETREE_TOKEN=\nONETREE_AGENT_URLS= \n",
    ],
)
def test_a_dotenv_as_people_save_it_equals_a_clean_one(load, saved):
    assert load(saved).model_dump() == load(CLEAN).model_dump()


def test_the_environment_wins_unless_it_is_blank(load):
    assert load(CLEAN, ONETREE_MODEL="bedrock").model == "bedrock"
    assert load(CLEAN, ONETREE_MODEL=" ").model == "openai:Qwen3"


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        (CLEAN + "\nONETREE_TOKEN abc def", "Line 6 of .env"),
        ("ONETREE_MODEL=gpt-4o", "ONETREE_MODEL is not valid: use offline"),
        ("ONETREE_AGENT_URLS=localhost:9001", "ONETREE_AGENT_URLS is not valid: expected an address"),
        ("ONETREE_AGENT_TIMEOUT=soon", "ONETREE_AGENT_TIMEOUT is not valid"),
        ("ONETREE_OIDC_ISSUER=x", "ONETREE_OIDC_AUDIENCE is not"),
        ("LANGFUSE_PUBLIC_KEY=sk-lf-1\nLANGFUSE_SECRET_KEY=pk-lf-1", "swap the two keys"),
        (CLEAN.replace("sk-lf-2", "“sk-lf-2”"), "LANGFUSE_SECRET_KEY is not valid"),
    ],
)
def test_a_bad_setting_is_named_and_no_secret_is_repeated(load, saved, said):
    with pytest.raises(UsageProblem, match=said) as problem:
        load(saved)
    assert "sk-lf" not in str(problem.value)


def test_the_example_changes_nothing(load):
    assert load((ROOT / ".env.example").read_text()).model_dump() == load("").model_dump()


def test_every_setting_is_documented():
    documented = (ROOT / "docs" / "settings.md").read_text()
    assert [name for name in Settings.variables().values() if f"`{name}`" not in documented] == []
