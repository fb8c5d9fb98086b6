"""Under each vendor's real instrumentors, the store, `stats` and Langfuse agree with what the model billed."""

from collections import Counter
from pathlib import Path

import pytest
from genai_prices import Usage, calc_price

from onetree.analysis.stats import statistics
from onetree.analysis.tree import Tree
from tests.harness.environments import python_of
from tests.harness.frameworks import SETTINGS
from tests.harness.langfuse import Langfuse, observation
from tests.harness.models import CACHED_INPUT, FRESH_INPUT, OUTPUT, TOKENS_PER_CALL, Models
from tests.harness.processes import World

pytestmark = pytest.mark.peer

PROGRAM = Path(__file__).with_name("programs") / "instrumentors.py"
# For each API: the model, its provider, and the tokens that the double reads from the cache and writes to it.
BILLS = {
    "openai": ("gpt-5", "openai", CACHED_INPUT, 0),
    "responses": ("gpt-5", "openai", CACHED_INPUT, 0),
    "anthropic": ("claude-sonnet-4-6", "anthropic", 20, 10),
    "bedrock": ("us.anthropic.claude-sonnet-4-6", "aws", 20, 10),
}
SESSIONS = [
    *(f"{vendor} {api}" for vendor in ("opentelemetry", "openinference", "openllmetry") for api in BILLS),
    "side-by-side openai",
    "without-a-parent openai",
]


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    with Models() as models, Langfuse() as langfuse:
        env = models.env("openai") | models.env("anthropic") | models.env("bedrock") | langfuse.env | SETTINGS
        with World(tmp_path_factory.mktemp("instrumentors"), **env, TRACELOOP_TELEMETRY="false") as world:
            done = world.execute(python_of("instrumentors"), PROGRAM)
            assert done.returncode == 0, done.stderr
            assert len(models.requests) == len(SESSIONS)
            yield world, langfuse


@pytest.mark.parametrize("session", SESSIONS)
def test_the_tokens_and_the_cost_are_those_of_the_bill(traced, session):
    world, langfuse = traced
    model, provider, read, written = BILLS[session.split()[1]]
    billed = Usage(
        input_tokens=FRESH_INPUT + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=OUTPUT,
    )
    sent = [span for span in langfuse.spans if span.session == session]
    trees = [Tree(world.stored(trace_id)) for trace_id in {span.trace_id for span in sent}]

    (call,) = (span for tree in trees for span in tree.reported)
    assert call.usage[1:5] == (FRESH_INPUT, read, written, OUTPUT)
    assert not any(tree.incomplete for tree in trees)

    (agent,) = statistics(trees)["agents"]
    assert (agent["tokens"], agent["cached_tokens"]) == (TOKENS_PER_CALL, read)
    assert agent["cost_usd"] == pytest.approx(
        float(calc_price(billed, model, provider_id=provider).total_price)
    )

    charged = Counter()
    for span in sent:
        charged.update(observation(span)["usageDetails"])
    due = Counter(input=FRESH_INPUT, input_cached_tokens=read, input_cache_creation=written, output=OUTPUT)
    assert charged == due + Counter(total=TOKENS_PER_CALL)
    (row,) = (observation(span) for span in sent if span.id == call.id)
    assert row["type"] == "GENERATION"
    # OpenLLMetry leaves the region and the maker out of a Bedrock model's name.
    assert row["model"] in (model, model.removeprefix("us.anthropic."))
