"""The limits of size in `docs/guarantees.md`."""

from pathlib import Path

from tests.harness.collector import Collector

PROGRAMS = Path(__file__).with_name("programs")


def test_a_message_over_32_mb_passes_through_unread(world):
    program = PROGRAMS / "large_messages.py"
    with Collector() as collector:
        done = world.python(program, **collector.env)
    assert (done.returncode, done.stderr) == (0, "")
    read = {}
    for span in collector.spans():
        for key in ("input.value", "output.value"):
            read.setdefault(span.attributes.get("session.id"), []).append(span.attributes.get(key))
    assert "question" not in read.pop("long question", []) + read.pop(None, [])
    assert read == {
        "at the limit": ["question", "answer"] * 2,
        "long answer": ["question", None] * 2,
        "long event": ["question", None] * 2,
    }


def test_a_value_keeps_64_000_characters_and_a_span_600_000(world):
    program = PROGRAMS / "long_values.py"
    with Collector() as collector:
        world.python(program, **collector.env)
    one, many = (
        [value.partition("…[cut: ") for key, value in span.attributes.items() if key[0] == "v"]
        for span in collector.spans()
    )
    assert [(len(kept), mark) for kept, _, mark in one] == [(64_000, ""), (64_000, "26,000 more characters]")]
    assert [len(kept) for kept, _, _ in many] == [60_000] * 10 + [200] * 2
