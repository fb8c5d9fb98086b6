"""Each library's counts give the same record, and the store, the price and Langfuse all work from it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetree import default_rules
from onetree.analysis.cleaning import clean
from onetree.analysis.cost import cost_of
from onetree.analysis.formats.otlp_json import json_lines
from onetree.analysis.tree import Tree
from onetree.export.langfuse_mapping import for_langfuse
from onetree.export.otlp import to_otlp
from onetree.testing import from_otlp
from onetree.tracing.policy import Policy
from onetree.tracing.usage import Usage, langfuse_details, read_usage, write_usage
from onetree.tracing.usage_sources import DEPARTING_SCOPES, LANGFUSE_DETAILS, TELLING_KEYS
from tests.harness.collecting import Collecting
from tests.harness.langfuse import observation
from tests.harness.traces import IN, MS, OUT, agent, chat, findings, node, read, tool, trace

pytestmark = [pytest.mark.fast, pytest.mark.library]

MODEL = "gen_ai.request.model"
CONVENTIONS = {
    IN,
    OUT,
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.reasoning.output_tokens",
}


def under(prefix, **counts):
    """A double underscore stands for a dot."""
    return {f"{prefix}.{name.replace('__', '.')}": count for name, count in counts.items()}


def genai(read, written, model="gpt-5", **more):
    counts = under("gen_ai.usage", input_tokens=read, output_tokens=written, **more)
    return {"gen_ai.operation.name": "chat", MODEL: model, **counts}


def openinference(read, written, **more):
    counts = under("llm.token_count", prompt=read, completion=written, **more)
    return {"openinference.span.kind": "LLM", "llm.model_name": "gpt-5", **counts}


def langfuse_sdk(**details):
    return {"langfuse.observation.model.name": "gpt-5", LANGFUSE_DETAILS: json.dumps(details)}


def cleaned(spans, **options):
    return clean(Tree(spans), Policy(default_rules(), **options))


def in_langfuse(spans):
    return [observation(span)["usageDetails"] for span in from_otlp(for_langfuse(to_otlp(spans)))]


# The scope and the attributes, and then fresh input, cache reads, cache writes, output and reasoning.
SOURCES = {
    "the conventions": ("", genai(100, 20, cache_read__input_tokens=30), (70, 30, 0, 20, 0)),
    "counts as text": ("", genai("100", "20"), (100, 0, 0, 20, 0)),
    "Strands on Anthropic": (
        "",
        genai(100, 20, total_tokens=90, cache_read_input_tokens=20, cache_write_input_tokens=10),
        (70, 20, 10, 20, 0),
    ),
    "a cache only in the total": (
        "",
        genai(70, 20, total_tokens=120, cache_read__input_tokens=30),
        (70, 30, 0, 20, 0),
    ),
    "OpenLLMetry on Bedrock": (
        "opentelemetry.instrumentation.bedrock",
        genai(70, 20, total_tokens=90, cache_read__input_tokens=20, cache_creation__input_tokens=10),
        (70, 20, 10, 20, 0),
    ),
    "Gemini's thinking beside a cache": (
        "",
        genai(3000, 200, total_tokens=7200, cache_read__input_tokens=2048),
        (952, 2048, 0, 4200, 4000),
    ),
    "reasoning above the output": ("", genai(100, 20, reasoning_tokens=500), (100, 0, 0, 520, 500)),
    "Pydantic AI": (
        "",
        genai(100, 200, reasoning__output_tokens=150, details__reasoning_tokens=150),
        (100, 0, 0, 200, 150),
    ),
    "ADK on OpenAI": ("gcp.vertex.agent", genai(9, 350, reasoning__output_tokens=50), (9, 0, 0, 300, 50)),
    "ADK on Gemini": (
        "gcp.vertex.agent",
        genai(9, 350, "gemini-2.5-pro", reasoning__output_tokens=50),
        (9, 0, 0, 350, 50),
    ),
    "ADK 1 on Gemini": (
        "gcp.vertex.agent",
        genai(9, 300, "gemini-2.5-pro", experimental__reasoning_tokens=50),
        (9, 0, 0, 350, 50),
    ),
    "Vercel, with nothing cached": (
        "",
        genai(100, 20)
        | under("ai.usage", inputTokens=100, outputTokens=20, inputTokenDetails__noCacheTokens=100),
        (100, 0, 0, 20, 0),
    ),
    "parts that change nothing": (
        "",
        genai(100, 20, details__prompt_cache_miss_tokens=100, details__thoughts_tokens=5, audio_tokens=9),
        (100, 0, 0, 20, 0),
    ),
    "a cache above the input": (
        "",
        openinference(5, 700, total=705, prompt_details__cache_read=3000, prompt_details__cache_write=300),
        (5, 3000, 300, 700, 0),
    ),
    "Vercel, beside the conventions": (
        "",
        genai(100, 20) | under("ai.usage", inputTokens=100, outputTokens=20, cachedInputTokens=30),
        (70, 30, 0, 20, 0),
    ),
    "Claude Code": (
        "",
        {"model": "claude-haiku-4-5", "input_tokens": 900, "output_tokens": 50, "cache_read_tokens": 100},
        (900, 100, 0, 50, 0),
    ),
    "MLflow over OTLP": (
        "",
        {"mlflow.llm.model": '"gpt-5"', "mlflow.chat.tokenUsage": '{"input_tokens": 9, "output_tokens": 2}'},
        (9, 0, 0, 2, 0),
    ),
    "Langfuse's SDK": (
        "",
        langfuse_sdk(input=70, input_cache_read=30, output=15, output_reasoning=5, total=120),
        (70, 30, 0, 20, 5),
    ),
    "OpenAI's usage given to Langfuse's SDK": (
        "",
        langfuse_sdk(
            prompt_tokens=100,
            completion_tokens=20,
            prompt_tokens_details={"cached_tokens": 30},
            completion_tokens_details={"reasoning_tokens": 5},
        ),
        (70, 30, 0, 20, 5),
    ),
}


@pytest.mark.parametrize("capture_content", [True, False])
@pytest.mark.parametrize("source", SOURCES)
def test_each_source_is_counted_and_priced_alike_before_and_after_cleaning(source, capture_content):
    scope, attributes, counts = SOURCES[source]
    before = trace(node("call", attributes=attributes, scope=scope))
    after = cleaned(cleaned(before, capture_content=capture_content))
    for (span,) in (before, after):
        assert (span.usage[1:], span.is_model_call) == ((*counts, ""), True)
    assert cost_of(Tree(before)).dollars == cost_of(Tree(after)).dollars > 0
    assert {key for key in after[0].attributes if "token" in key.lower() or "_details" in key} <= CONVENTIONS

    fresh, read, written, output, _ = counts
    due = {"input": fresh, "input_cached_tokens": read, "input_cache_creation": written, "output": output}
    assert in_langfuse(after) == [{"total": sum(due.values())} | {key: n for key, n in due.items() if n}]


@pytest.mark.parametrize("capture_content", [True, False])
def test_the_collector_reads_each_source_alike(tmp_path, capture_content):
    calls = [node(name, attributes=given, scope=scope) for name, (scope, given, _) in SOURCES.items()]
    local = node("local", attributes=openinference(9, 2) | {"llm.provider": "ollama"})
    silent = node("silent", attributes={"openinference.span.kind": "LLM"}, dropped_attributes=31)
    before = Tree(trace(agent("a", *calls, local, silent)))
    with Collecting(tmp_path, Policy(default_rules(), capture_content=capture_content)) as collecting:
        collecting.send(before.spans)
        collecting.wait()
        after = Tree(collecting.stored())
    assert [span.usage for span in after.spans] == [span.usage for span in before.spans]
    assert (cost_of(after), cost_of(after).unpriced_calls) == (pytest.approx(cost_of(before)), 2)


_COUNT = st.integers(0, 50)


@given(_COUNT, _COUNT, _COUNT, _COUNT, _COUNT, st.sampled_from(["", *DEPARTING_SCOPES]))
def test_any_record_reads_back_as_it_was_written(fresh, read, written, said, reasoning, scope):
    usage = Usage("gpt-5", fresh, read, written, said + reasoning, reasoning)
    attributes = {MODEL: "gpt-5"}
    write_usage(attributes, usage, scope)
    assert read_usage(attributes, scope) == usage
    assert read_usage(langfuse_sdk(**langfuse_details(usage))) == usage._replace(reasoning=0)


@pytest.mark.parametrize(
    ("attributes", "tokens", "why"),
    [
        ({MODEL: "gpt-5", "acme.tokens_in": 70}, 0, "does not know the count acme.tokens_in"),
        ({MODEL: "gpt-5", "acme.usage": '{"in": 70}'}, 0, "does not know the count acme.usage"),
        (genai(7, 2, cache_hit_tokens=50), 9, "does not know the count gen_ai.usage.cache_hit_tokens"),
        (genai(7, 0, generated_tokens=50), 7, "does not know the count gen_ai.usage.generated_tokens"),
        (genai(7, 2, thoughts_tokens=50), 9, "does not know the count gen_ai.usage.thoughts_tokens"),
        (genai(7, 2, cached_tokens=5, cacheWrites=50), 9, "does not know the count gen_ai.usage.cacheWrites"),
        (langfuse_sdk(input="lots", output=5), 5, "cannot be read"),
        (genai("n/a", 20), 20, f"{IN} cannot be read"),
        (genai(-1, 20), 20, f"{IN} cannot be read"),
        (genai(100, 20, total_tokens=50), 120, "its total of 50 is less than 100 in and 20 out"),
        (genai(100, 20, prompt_tokens=7), 120, "prompt_tokens is 7, and 100 under another name"),
        (genai(100, 20) | openinference(7, 2), 120, "both 120 and 9"),
        (genai(0, 0, total_tokens=50), 50, "no input and no output"),
    ],
)
def test_doubtful_counts_make_the_total_incomplete_also_after_cleaning(attributes, tokens, why):
    known = chat(attributes={MODEL: "gpt-5"})
    before = trace(agent("a", known, node("odd", attributes=attributes)))
    for spans in (before, cleaned(cleaned(before, capture_content=False))):
        tree = Tree(spans)
        ((span, problem),) = tree.incomplete.items()
        assert why in problem
        assert (tree.tokens, findings(spans)) == (110 + tokens, [("tokens-incomplete", [span.name])])
        assert str(cost_of(tree)).endswith("+")


def test_a_call_whose_counts_its_sdk_may_have_dropped_makes_the_total_incomplete():
    silent = node("silent", attributes={"openinference.span.kind": "LLM"}, dropped_attributes=31)
    spans = trace(agent("a", silent, chat(dropped_attributes=31), tool("t", dropped_attributes=31)))
    for tree in (Tree(spans), Tree(cleaned(spans)), Tree(read("".join(json_lines(spans))))):
        assert [span.id for span in tree.incomplete] == [spans[1].id]


_ODD = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "7", "{", "\ud800", b"7"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["input", "total", "cached_tokens", "input_tokens"]), inner, max_size=2
        )
    ),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(sorted(TELLING_KEYS)), _ODD, max_size=6))
def test_any_attributes_give_a_sound_record_which_writing_does_not_change(attributes):
    usage = read_usage(attributes)
    assert min(usage[1:6]) >= 0
    assert usage.reasoning <= usage.output
    write_usage(attributes, usage)
    assert read_usage(attributes).total == usage.total


@pytest.mark.parametrize(
    "top",
    [
        node("chat", attributes={MODEL: "m", "gen_ai.request.max_tokens": 9, "max_output_tokens": 9}),
        node("chat", attributes=genai(0, 0) | {"gen_ai.server.time_to_first_token": 31}),
        node("split the text", attributes={"input_tokens": 70}),
    ],
)
def test_other_numbers_are_no_usage(top):
    tree = Tree(trace(top))
    assert (tree.tokens, tree.incomplete) == (0, {})


def at_once(spans):
    """Makes the model calls overlap."""
    for span in spans:
        if span.is_model_call:
            span.end += 20 * MS
    return spans


def reported_by(library, written=20, **fields):
    said = {"input.value": "What is a hop?", "gen_ai.usage.cost": 0.01}
    return node(library, attributes=genai(100, written) | said, scope=library, **fields)


@pytest.mark.parametrize(
    ("spans", "tokens"),
    [
        (at_once(trace(agent("a", reported_by("langchain"), reported_by("openai")))), 120),
        (at_once(trace(agent("a", node("graph", reported_by("langchain")), reported_by("openai")))), 120),
        (at_once(trace(agent("a", *[reported_by("langchain"), reported_by("openai")] * 2))), 240),
        (at_once(trace(agent("a", reported_by("openai"), reported_by("openai")))), 240),
        (at_once(trace(agent("a", reported_by("langchain"), reported_by("openai", 21)))), 241),
        (at_once(trace(agent("a", reported_by("langchain"), reported_by("openai", service="b")))), 240),
        (
            at_once(trace(agent("a", tool("t", reported_by("langchain")), tool("u", reported_by("openai"))))),
            240,
        ),
        (trace(agent("a", reported_by("langchain"), reported_by("openai"))), 240),
    ],
    ids=[
        "siblings",
        "cousins",
        "two pairs",
        "one library",
        "other counts",
        "two processes",
        "two tools",
        "in turn",
    ],
)
def test_two_reports_side_by_side_count_once_only_if_they_are_of_one_call(spans, tokens):
    after = cleaned(cleaned(spans))
    assert Tree(spans).tokens == sum(Tree(after).reported.values()) == tokens
    assert sum(details.get("total", 0) for details in in_langfuse(after)) == tokens
    assert sum("gen_ai.usage.cost" in span.attributes for span in after) == tokens // 120


def test_of_two_reports_one_inside_the_other_only_one_count_of_reasoning_leaves():
    said = openinference(1000, 5000, completion_details__reasoning=4800)
    after = cleaned(
        trace(node("outer", node("inner", attributes=said, scope="b"), attributes=said, scope="a"))
    )
    assert [n for span in after for key, n in span.attributes.items() if "reasoning" in key] == [4800]
    assert sum(details["total"] for details in in_langfuse(after)) == 6000


@pytest.mark.parametrize("inner_output", [16, 92], ids=["without the thinking", "with it"])
def test_the_thinking_on_the_outer_span_of_adk_1_counts_once(inner_output):
    inner = node("generate_content", attributes=genai(136, inner_output, "gemini-2.5-flash"))
    counts = under("gen_ai.usage", input_tokens=136, output_tokens=16, experimental__reasoning_tokens=76)
    before = trace(agent("a", node("call_llm", inner, attributes={MODEL: "gemini-2.5-flash"} | counts)))
    after = cleaned(cleaned(before))
    due = cost_of(Tree(trace(node("chat", attributes=genai(136, 92, "gemini-2.5-flash"))))).dollars
    for tree in (Tree(before), Tree(after)):
        assert (tree.tokens, tree.incomplete, cost_of(tree).dollars) == (228, {}, pytest.approx(due))
    assert sum(details.get("total", 0) for details in in_langfuse(after)) == 228
    assert ([code for code, _ in findings(before)], findings(after)) == (["tokens-twice"], [])


def test_the_sum_on_an_agent_of_pydantic_ai_does_not_leave():
    top = agent("a", chat(), attributes=under("gen_ai.aggregated_usage", input_tokens=100, output_tokens=10))
    assert [key for key in cleaned(trace(top))[0].attributes if "usage" in key] == []


def test_a_unit_of_the_programs_own_still_reaches_langfuse():
    spans = cleaned(trace(node("speak", attributes=langfuse_sdk(input=5, audio_seconds=30))))
    assert in_langfuse(spans) == [{"input": 5, "audio_seconds": 30, "total": 35}]
    assert Tree(spans).tokens == 5


@pytest.mark.parametrize(
    ("details", "counts"),
    [
        ({"input": 10, "output": 5, "web_searches": 3, "input_seconds": 60, "total": 78}, (10, 0, 0, 5, 0)),
        ({"images": 2}, (0, 0, 0, 0, 0)),
        (
            {
                "prompt_token_count": 9,
                "candidates_token_count": 5,
                "thoughts_token_count": 7,
                "total_token_count": 21,
            },
            (9, 0, 0, 12, 7),
        ),
    ],
)
def test_of_the_counts_given_to_langfuse_only_tokens_are_tokens(details, counts):
    assert read_usage(langfuse_sdk(**details))[1:] == (*counts, "")


@pytest.mark.parametrize(
    ("model", "more", "is_priced"),
    [
        ("deepseek-r1:8b", {}, False),
        ("ollama/deepseek-r1", {}, False),
        ("deepseek-r1", {"gen_ai.provider.name": "ollama"}, False),
        ("deepseek-r1", {"server.address": "192.168.1.7"}, False),
        ("deepseek-r1", {"gen_ai.openai.api_base": "http://localhost:11434/v1/"}, False),
        ("deepseek-r1", {"server.address": "api.deepseek.com"}, True),
        ("gpt-5", {"server.address": "127.0.0.1"}, True),
        ("openai:gpt-5", {}, True),
        ("openai:deepseek-r1:8b", {}, False),
        ("bedrock:us.anthropic.claude-sonnet-4-20250514-v1:0", {}, True),
        ("models/gemini-2.5-pro", {}, True),
        ("us.anthropic.claude-sonnet-4-20250514-v1:0", {}, True),
    ],
)
def test_a_model_on_a_local_server_has_no_price(model, more, is_priced):
    tree = Tree(trace(node("chat", attributes=genai(100, 20, model) | more)))
    assert (cost_of(tree).dollars is not None) == is_priced


@pytest.mark.parametrize(("profile", "recorded"), [("global", "anthropic.claude"), ("us", "claude")])
def test_a_bedrock_profile_has_its_own_price_although_openllmetry_cuts_its_name(profile, recorded):
    def dollars(name, scope):
        said = genai(1000, 100, f"{name}-sonnet-4-5-20250929-v1:0") | {"gen_ai.provider.name": "aws.bedrock"}
        spans = trace(node("chat", attributes=said, scope=scope))
        return cost_of(Tree(cleaned(spans))).dollars

    cut = dollars(recorded, "opentelemetry.instrumentation.bedrock")
    assert cut == dollars(f"{profile}.anthropic.claude", "any other")
    assert (cut < dollars("anthropic.claude", "any other")) == (profile == "global")


def test_agents_that_share_a_process_have_tags_of_their_own_in_langfuse():
    def named(name, *inside, **fields):
        return agent(name, *inside, attributes={"gen_ai.agent.name": name}, **fields)

    remote = node("POST /", chat(service="far"), service="far", kind="server")
    writer = named("writer", node("step", chat(attributes={"gen_ai.agent.name": "parent"})), remote)
    spans = trace(named("Parent", chat(), tool("t", writer), tool("u", named("Strands Agents", chat()))))
    rows = map(observation, from_otlp(for_langfuse(to_otlp(cleaned(spans)))))
    assert [row["tags"] for row in rows if row["usageDetails"]] == [
        ["agent:parent"],
        ["agent:parent", "agent:writer"],
        ["agent:far"],
        ["agent:parent"],
    ]


def test_an_agent_of_the_kind_client_is_a_run_if_it_calls_a_model_itself():
    here = agent("here", chat(), kind="client")
    remote = agent("remote", agent("served", chat(), service="b"), kind="client")
    runs = Tree(trace(node("crew", here, remote))).agent_runs
    assert [run.name for run in runs] == ["invoke_agent here", "invoke_agent served"]
