"""`onetree.testing`."""

import re
import sys

import pytest

from onetree.testing import assert_one_tree, render
from tests.harness.processes import ROOT
from tests.harness.traces import SESSION, node, trace

pytestmark = [pytest.mark.fast, pytest.mark.library]


def test_the_manuals_test_passes(world):
    manual = (ROOT / "docs" / "trace-tools.md").read_text()
    example = re.findall(r"```python\n(.*?)```", manual, re.S)[1]
    done = world.execute(sys.executable, "-c", f"{example}\ntest_a_question_is_one_tree()\nprint('ran')")
    assert (done.stdout, done.stderr) == ("ran\n", "")


@pytest.mark.parametrize(
    ("spans", "said"),
    [
        ([], "0 roots"),
        (trace(node("a")) + trace(node("b")), "2 roots"),
        (
            trace(node("a", node("b", parent_id="f" * 16))),
            r"1 spans? that hangs? from no root:\na\nb \(orphan\)",
        ),
        (trace(node("a", node("b", attributes={SESSION: "s2"}))), r"several values of session.id \(s1, s2\)"),
    ],
)
def test_what_is_not_one_tree_fails_with_the_reason(spans, said):
    with pytest.raises(AssertionError, match=said):
        assert_one_tree(spans)


def test_siblings_that_ran_at_once_render_the_same_whichever_began():
    top, z, a = trace(node("top", node("z"), node("a")))
    assert render([top, z, a]) == "top\n├─ z\n└─ a\n"
    z.end = a.end
    assert render([top, z, a]) == "top\n├─ a\n└─ z\n"
