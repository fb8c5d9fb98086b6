"""Any tree and any rules, for property tests."""

from hypothesis import strategies as st

from onetree import Rules, default_rules, drop, keep, rename
from onetree.tracing.conventions import role_of
from onetree.tracing.keys import OPERATION
from onetree.tracing.span import Span
from tests.harness.traces import IN, SDK, agent, node, tool

NAMES = ["chat", "invoke_agent x", "execute_tool t", "call_llm", "a", "b", "[one] a", "POST"]
SCOPES = ["lib", "other", SDK]
KINDS = ["internal", "server", "client"]

matches = st.fixed_dictionaries(
    {},
    optional={
        "scope": st.sampled_from(SCOPES),
        "name": st.sampled_from([*NAMES, "*a*", "*one*"]),
        "kind": st.sampled_from(KINDS),
        "root": st.booleans(),
        "repeat": st.booleans(),
        "attributes": st.just({"said": "hello"}),
    },
)
targets = st.sampled_from(["[{service}] {name}", "{name}", "{name}!", "a", "b", "{name} {name}", "chat"])
rule = (
    matches.map(lambda match: drop("d", **match))
    | matches.map(lambda match: keep("k", **match))
    | st.builds(lambda to, match: rename("r", to=to, **match), targets, matches)
)
any_rules = st.lists(rule, max_size=5).map(lambda rules: Rules(*rules)) | st.just(default_rules())


@st.composite
def forests(draw, broken=True):
    """With `broken`, a parent may be missing, or be any span at all, which makes rings."""
    size, spans, services = draw(st.integers(1, 10)), [], ["one", "two"] if broken else ["one"]
    for number in range(1, size + 1):
        parent = draw(st.integers(0, size + 1 if broken else number - 1))
        name = draw(
            st.sampled_from(NAMES if broken else [n for n in NAMES if n not in ("call_llm", "[one] a")])
        )
        attributes = {"said": draw(st.sampled_from(["hello", "password=hunter22"]))}
        if name == "call_llm":
            attributes["gen_ai.request.model"] = "m"
        if name == "chat" and draw(st.booleans()):
            attributes[OPERATION] = "chat"
        # A span that a rule drops at its start is never made, so a live trace cannot learn of its tokens.
        if draw(st.booleans()) and (broken or role_of(name, {})):
            attributes[IN] = number
        kind, scope = draw(st.sampled_from(KINDS)), draw(st.sampled_from(SCOPES))
        resource = {"service.name": draw(st.sampled_from(services))}
        parent_id = f"{parent:016x}" if parent else None
        spans.append(
            Span("a" * 32, f"{number:016x}", parent_id, name, number, 99, kind, scope, resource, attributes)
        )
    return spans


@st.composite
def agent_runs(draw, depth=2):
    """An agent's spans as libraries report them, and the tokens that it truly used itself and in all."""
    children, own, below = [], 0, 0
    reporters = draw(st.sets(st.sampled_from(["agent", "chat", "sdk"]), min_size=1))
    for used in draw(st.lists(st.integers(1, 500), max_size=3)):
        own += used
        usage = {name: {IN: used} if name in reporters else {} for name in ("chat", "sdk")}
        sdk = node("create", attributes={OPERATION: "chat", **usage["sdk"]}, scope="openai")
        inside = draw(st.sampled_from([sdk, node("retry", sdk, scope=SDK)]))
        children.append(node("chat", inside, attributes={OPERATION: "chat", **usage["chat"]}, scope="lib"))
    for inner, used in draw(st.lists(agent_runs(depth - 1), max_size=2)) if depth else ():
        children.append(tool("ask", inner))
        below += used
    cycle = node("cycle", *draw(st.permutations(children)), scope=draw(st.sampled_from(SCOPES)))
    return agent("a", cycle, attributes={IN: own} if "agent" in reporters else {}), own + below
