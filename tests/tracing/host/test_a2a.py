"""a2a-sdk's tracing wrappers run only where their spans are kept."""

from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("programs") / "sdk_wrappers.py"


@pytest.mark.parametrize("when", ["before", "after"])
def test_the_wrappers_run_only_for_a_raw_question_or_under_rules_that_keep_their_spans(world, when):
    done = world.python(PROGRAM, IMPORT=when)
    assert (done.stdout.split(), done.stderr) == (["0", "3", "3", "3"], "")
