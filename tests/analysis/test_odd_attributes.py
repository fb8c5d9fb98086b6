"""Another library may give any attribute any type. Nothing that reads attributes may fail on that."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

import onetree
from onetree.analysis.cleaning import clean
from onetree.analysis.stats import statistics
from onetree.analysis.tree import Tree
from onetree.analysis.views.page import trace_page
from onetree.analysis.views.span import span_report
from onetree.analysis.views.terminal import waterfall
from onetree.export.langfuse_mapping import for_langfuse
from onetree.testing import from_otlp
from onetree.tracing.policy import Policy
from tests.harness.collecting import otlp
from tests.harness.traces import agent, chat, hop, tool, trace

pytestmark = [pytest.mark.fast, pytest.mark.library]

FOLDERS = [Path(onetree.__file__).parent / name for name in ("analysis", "export", "tracing")]
SOURCES = [path.read_text() for folder in FOLDERS for path in folder.rglob("*.py")]
KEYS = sorted({key for text in SOURCES for key in re.findall(r'"([a-z][a-z_0-9]*(?:\.\w+)+)"', text)})
"""All that looks like an attribute's name in those folders."""
SPANS = trace(agent("a", chat(1, 1, chat()), tool("t", hop("client", hop("server", agent("b", chat()))))))


@pytest.mark.parametrize(
    "value", [["chat"], {"a": [None]}, 7, -1.5, float("nan"), True, b"\xff", ""], ids=repr
)
@pytest.mark.parametrize("share", range(3))
def test_every_span_is_still_cleaned_sent_and_shown(value, share):
    assert len(KEYS) > 100
    odd = dict.fromkeys(KEYS[share::3], value)
    tree = Tree(from_otlp(otlp([replace(span, attributes=span.attributes | odd) for span in SPANS])))
    rules = onetree.default_rules()
    cleaned = list(clean(tree, Policy(rules)))
    assert len(from_otlp(for_langfuse(otlp(cleaned)))) == len(cleaned) > 0
    assert trace_page("odd", tree, rules) and statistics([tree]) and list(waterfall(tree, 100))
    assert all(list(span_report(tree, span)) for span in tree.spans)
