"""Each provider's API under each runtime, over HTTP: tool calls, limits, endings and waits."""

import asyncio
import gzip
import json
from importlib import resources

import pytest

from onetree.agents.commands import checkup
from onetree.agents.langchain_runtime import load_chat_model
from onetree.agents.models import providers
from onetree.errors import Problem
from onetree.settings import load_settings
from tests.harness import responses_api
from tests.harness.client import words
from tests.harness.doubles import Double, Request
from tests.harness.model_trial import RUNTIMES, trials
from tests.harness.models import (
    _RESPONSES_USAGE,
    FRESH_INPUT,
    OUTPUT,
    RESPONSES_MODEL,
    _anthropic,
    _chunked,
    _openai,
)

pytestmark = pytest.mark.slow

APIS = ("openai", "responses", "anthropic", "bedrock")
WHOLE = words(5).strip()
EVENTS = {"content-type": "text/event-stream"}
each_api = pytest.mark.parametrize("api", APIS)


@pytest.fixture
def start(models, monkeypatch, tmp_path):
    with trials(models, monkeypatch, tmp_path) as start:
        yield start


@pytest.fixture(params=RUNTIMES)
def trial(request, start):
    return start(request.param)


def limit_in(request):
    body = request.json | request.json.get("inferenceConfig", {})
    names = ("max_completion_tokens", "max_output_tokens", "max_tokens", "maxTokens")
    return next((body[name] for name in names if name in body), None)


@each_api
def test_a_tool_is_called_within_the_set_limit_of_tokens(trial, api):
    assert trial.use(api, ONETREE_MAX_OUTPUT_TOKENS=777).ask("hooks", tools=True) == WHOLE
    assert [(r.turn.results, limit_in(r)) for r in trial.requests] == [([], 777), (["A passage."], 777)]
    assert trial.notes == []


@each_api
def test_half_an_emoji_in_the_history_is_not_sent_to_the_model(trial, api, models):
    assert trial.use(api).ask("cut \ud83d") == WHOLE
    assert models.requests[-1].turn.questions[0].endswith("cut \ufffd")


def test_the_responses_api_stores_nothing_and_gets_its_reasoning_back(trial):
    trial.use("responses").ask("hooks", tools=True)
    body = trial.requests[1].json
    assert body["store"] is False
    assert [item["encrypted_content"] for item in body["input"] if item.get("type") == "reasoning"] == [
        "gAAAAB"
    ]


def test_the_api_can_be_chosen_and_a_wrong_choice_names_the_setting(trial):
    assert trial.use("openai", ONETREE_OPENAI_API=" Responses ").ask("hooks", tools=True) == WHOLE
    assert {request.route for request in trial.requests} == {"/v1/responses"}
    said = trial.use("responses", ONETREE_OPENAI_API="chat").ask("hooks", tools=True)
    assert said.endswith("Set ONETREE_OPENAI_API=responses.")


def test_every_model_that_strands_knows_to_need_the_responses_api_gets_it():
    known = json.loads(resources.files("strands.models").joinpath("model_info.json").read_text())["models"]
    needy = [name for name, facts in known.items() if "chatCompletionsTools" in facts.get("capabilities", {})]
    assert RESPONSES_MODEL in needy
    needy += ["openai/gpt-6-sol-2026-09-01", "gpt-5-pro", "o3-pro", "gpt-5.1-codex-max", "gpt-7", "gpt-5.10"]
    others = ["gpt-4o", "gpt-5.5", "gpt-35-turbo", "gpt-oss-120b", "gpt-6b", "gemini-2.5-pro", "qwen3"]
    assert [name for name in needy + others if providers.needs_responses_api(name)] == needy


@pytest.mark.parametrize(
    ("api", "model", "limit"),
    [
        ("anthropic", "anthropic:claude-of-tomorrow", 32_000),
        ("anthropic", "anthropic:claude-3-5-haiku-20241022", 8192),
        ("bedrock", "bedrock:global.anthropic.claude-sonnet-4-6", 32_000),
        ("bedrock", "bedrock:amazon.nova-pro-v1:0", None),
        ("openai", "openai:qwen3", None),
    ],
)
def test_the_default_limit_is_one_that_the_model_accepts(trial, api, model, limit):
    assert trial.use(api, ONETREE_MODEL=model).ask("hooks") == WHOLE
    assert limit_in(trial.requests[0]) == limit


LIMIT, FILTER, WINDOW = "raise ONETREE_MAX_OUTPUT_TOKENS", "content filter", "filled its context window"
ENDINGS = {
    "openai": {
        "stop=length": LIMIT,
        "stop=content_filter": FILTER,
        "stop=refusal": "refused to answer",
        "stop=abort": "before its answer was whole (abort)",
        "omit=reason": WHOLE,
        "omit=mark": WHOLE,
    },
    "responses": {
        "stop=max_output_tokens": LIMIT,
        "stop=content_filter": FILTER,
        "stop=refusal": "refused to answer",
        "stop=reasoning_deadline_exceeded": "(reasoning_deadline_exceeded)",
        "stop=any omit=reason": "(incomplete)",
    },
    "anthropic": {
        "stop=max_tokens": LIMIT,
        "stop=refusal": "refused to answer",
        "stop=model_context_window_exceeded": WINDOW,
        "stop=stop_sequence": WHOLE,
        "omit=reason": WHOLE,
        "omit=mark": WHOLE,
    },
    "bedrock": {
        "stop=max_tokens": LIMIT,
        "stop=content_filtered": FILTER,
        "stop=guardrail_intervened": FILTER,
        "stop=model_context_window_exceeded": WINDOW,
        "stop=malformed_model_output": "(malformed_model_output)",
    },
}


@each_api
def test_only_a_whole_answer_passes(trial, api):
    trial.use(api)
    for ending, expected in (ENDINGS[api] | {"omit=both": "broke off"}).items():
        assert expected in trial.ask(ending), ending
        assert len(trial.requests) == 1, ending


def test_a_gateway_does_not_make_a_cut_answer_whole(trial):
    def chat(reason, omit=""):
        return b"".join(_openai([], ["Half"], reason, omit))

    cut = b"".join(responses_api.stream({"model": "m"}, _RESPONSES_USAGE, [], ["Half"], "any", "reason"))
    streams = [
        ("openai", chat("length").replace(b'": ', b'" : '), LIMIT),
        ("openai", chat("safety block"), "(safety block)"),
        ("openai", chat("stop", omit="mark") + chat("length"), LIMIT),
        ("openai", chat("content_filter", omit="mark") + chat("stop"), FILTER),
        ("responses", cut.replace(b"response.incomplete", b"response.completed"), "(incomplete)"),
        ("responses", cut.replace(b'incomplete"', b'cancelled"') + b"data: [DONE]\n\n", "(cancelled)"),
    ]
    bodies = (body for _, body, _ in streams)
    with Double(lambda request: request.stream([next(bodies)], headers=EVENTS)) as server:
        for api, _, expected in streams:
            assert expected in trial.use(api, OPENAI_BASE_URL=server.url).ask("hooks")


@pytest.mark.parametrize(("last_counts", "fresh"), [({}, FRESH_INPUT), ({"input_tokens": 500}, 500)])
def test_langchain_takes_the_input_counts_that_the_end_lacks_from_the_start(start, last_counts, fresh):
    *events, _, end_mark = _anthropic([], ["Whole"])
    usage = {"output_tokens": OUTPUT, **last_counts}
    delta = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}
    events += [f"event: message_delta\ndata: {json.dumps(delta)}\n\n".encode(), end_mark]
    with Double(lambda request: request.stream(events, headers=EVENTS)) as server:
        start("langchain").use("anthropic", ANTHROPIC_BASE_URL=server.url)
        counts = asyncio.run(load_chat_model().ainvoke("hooks")).usage_metadata
    assert (counts["input_tokens"], counts["output_tokens"]) == (fresh + 30, OUTPUT)
    assert counts["input_token_details"] == {"cache_read": 20, "cache_creation": 10}


def test_the_end_is_found_in_a_compressed_or_torn_stream_and_never_in_the_words(trial):
    text = '{"finish_reason": "length"}\ndata: [DONE]'
    whole, cut = (b"".join(_openai([], [text], omit=omit)) for omit in ("", "both"))
    replies = [
        ([gzip.compress(whole)], {"content-encoding": "gzip"}),
        (_chunked(whole[at : at + 7] for at in range(0, len(whole), 7)), {"transfer-encoding": "chunked"}),
        ([cut], {}),
        ([cut], {"content-length": len(whole)}),
    ]

    def answer(request):
        pieces, headers = replies.pop(0)
        request.stream(pieces, headers=EVENTS | headers)

    with Double(answer) as server:
        trial.use("openai", OPENAI_BASE_URL=server.url)
        assert [trial.ask("hooks") for _ in range(2)] == [text, text]
        assert ["broke off" in trial.ask("hooks") for _ in range(2)] == [True, True]


@each_api
def test_a_throttled_model_is_asked_again_and_the_wait_is_shown(trial, api):
    assert trial.use(api).ask("busy=3") == WHOLE
    assert len(trial.requests) == 4
    assert [note.partition(" (")[0] for note in (trial.notes[0], trial.notes[-1])] == [
        "waiting for the model, which is throttled",
        "answering",
    ]


def test_throttling_in_the_middle_of_an_answer_does_not_repeat_its_words(trial):
    error = b'data: {"error": {"code": "rate_limit_exceeded", "message": "Rate limit reached"}}\n\n'
    with Double(lambda r: r.stream([*_openai([], ["Half"], omit="both"), error], headers=EVENTS)) as server:
        assert "broke off" in trial.use("openai", OPENAI_BASE_URL=server.url).ask("hooks")
    assert len(server.requests) == 1


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_one_model_serves_a_second_event_loop_after_a_kept_connection(start, api, monkeypatch):
    monkeypatch.setattr(Request, "protocol_version", "HTTP/1.1")
    trial = start("strands").use(api)
    assert [trial.ask("hooks", tools=True) for _ in range(2)] == [WHOLE, WHOLE]


def check_model():
    return next(check for name, check in checkup.checks(load_settings()) if name == "model")()


@each_api
def test_doctor_tries_a_tool_call(start, api, models):
    start("strands").use(api)
    assert check_model().endswith("answers, and calls tools.")
    assert models.requests[-1].turn.results == ["Hooks are callbacks."]


def test_doctor_fails_a_model_that_answers_only_without_tools(start):
    start("strands").use("responses", ONETREE_OPENAI_API="chat")
    with pytest.raises(Problem, match="Set ONETREE_OPENAI_API=responses"):
        check_model()
    with Double(lambda request: request.stream(_openai([], ["OK"]), headers=EVENTS)) as server:
        start("strands").use("openai", OPENAI_BASE_URL=server.url)
        with pytest.raises(Problem, match="did not call the tool"):
            check_model()
