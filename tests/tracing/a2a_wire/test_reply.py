"""Properties of the assembly of a reply, for streams of any shape."""

import random
import re
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetree.tracing.a2a_wire.reply import Reply
from onetree.tracing.a2a_wire.shapes import read_result
from tests.harness.a2a_events import artifact, chunk, said, status, task

pytestmark = [pytest.mark.fast, pytest.mark.library]

WORDS = ["shelf", "holds", "42", "棚には", "ha", "ha", "a.", "\nline", "é", "{}", "😀"]
SEEDS = range(300)


def assembled(events, limit=10**9):
    reply = Reply(limit)
    for event in events:
        reply.add(read_result(event))
    return reply


def text(rng):
    return " ".join(["It", *rng.choices(WORDS, k=rng.randint(1, 12)), "ends."])


def torn(rng, whole):
    cuts = sorted(rng.sample(range(1, len(whole)), rng.randint(0, 5)))
    return [whole[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def updates(rng, name, whole):
    """Each is an appended chunk or a snapshot, as the specification allows."""
    pieces = torn(rng, whole)
    for piece, so_far in zip(pieces, accumulate(pieces), strict=True):
        append = rng.random() < 0.6
        yield chunk(id=name, append=append) | {
            "artifact": artifact(piece if append else so_far, id=name, name=name)
        }
    if rng.random() < 0.3:
        yield chunk("", id=name, lastChunk=True, append=rng.random() < 0.5)


def stream(rng):
    """The events of a task with interleaved artifacts and progress, and its answer."""
    texts = {f"a{number}": text(rng) for number in range(rng.randint(1, 3))}
    queues = [list(updates(rng, name, whole)) for name, whole in texts.items()]
    events = [task("submitted")] * rng.randint(0, 1) + [queue.pop(0) for queue in queues]
    while queues := [queue for queue in queues if queue]:
        events.append(rng.choice(queues).pop(0) if rng.random() < 0.8 else status("working", text(rng)))
    stored = [artifact(*torn(rng, whole), id=name, name=name) for name, whole in texts.items()]
    return events, task("completed", artifacts=stored), "\n\n".join(texts.values())


def in_version_1(event):
    def respell(value):
        if isinstance(value, list):
            return [respell(each) for each in value]
        if not isinstance(value, dict):
            return value
        prefixes = {"state": "TASK_STATE_", "role": "ROLE_"}
        return {
            key: prefixes[key] + each.upper() if key in prefixes else respell(each)
            for key, each in value.items()
            if key != "kind" and each is not False
        }

    return {event["kind"].replace("-update", "Update"): respell(event)}


def in_snake_case(value):
    if isinstance(value, list):
        return [in_snake_case(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {re.sub("(?=[A-Z])", "_", key).lower(): in_snake_case(each) for key, each in value.items()}


DATA, END, ASKED = {"kind": "data", "data": {"in_stock": 42}}, status("completed"), said("Q", role="user")
PLACES = {
    "a closing status like the end of a remark": (
        [status("working", "There were 142"), status("completed", "42")],
        "There were 142\n\n42",
    ),
    "a closing status like the end of an artifact": ([chunk("142"), status("completed", "42")], "142\n\n42"),
    "a closing status that the history repeats": (
        [task("completed", "42", history=[ASKED, said("Counting..."), said("42")])],
        "Counting...\n\n42",
    ),
    "a status before a farewell": (
        [status("working", "42"), status("completed", "Anything else?")],
        "42\n\nAnything else?",
    ),
    "a status beside data": ([status("working", "Enough."), chunk(DATA), END], 'Enough.\n\n{"in_stock": 42}'),
    "data after progress": (
        [status("working", "Counting..."), chunk(DATA), END],
        'Counting...\n\n{"in_stock": 42}',
    ),
    "data in snake case": (in_snake_case([chunk(DATA), END]), '{"in_stock": 42}'),
    "a status beside a blank artifact": ([status("working", "42"), chunk("\n"), END], "42"),
    "artifacts of one id": ([task("completed", artifacts=[artifact("A."), artifact("B.")])] * 2, "A.\n\nB."),
    "artifacts of no id": (
        [chunk("A.", id=None), chunk("B", id=None), chunk(".", id=None, append=True), END],
        "A.\n\nB.",
    ),
    "a question before its state": ([status("working", "Which?"), status("input-required")], "Which?"),
    "a question in the history": ([task("input-required", history=[ASKED, said("Which?")])], "Which?"),
    "a reason in the history": ([task("failed", history=[ASKED, said("No key.")])], "No key."),
    "a reason that trails off": ([status("working", "No key..."), status("failed")], "No key..."),
    "an answer that is shorter than the sign-off": (
        [status("working", "42"), status("completed", "That is all I could find out.")],
        "42\n\nThat is all I could find out.",
    ),
    "an answer after the old question": (
        [task("input-required", history=[ASKED, said("Which?")]), status("working", "42"), END],
        "42",
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_nothing_is_lost_or_added_with(place):
    events, expected = PLACES[place]
    assert assembled(events).said == expected


def test_chunks_and_snapshots_in_any_mix_give_the_answer_in_both_versions():
    for seed in SEEDS:
        events, whole, answer = stream(rng := random.Random(seed))
        assert assembled(events).running, seed
        events.append(rng.choice([status("completed"), whole]))
        new = list(map(in_version_1, events))
        for reply in map(assembled, (events, new, *(in_snake_case([events, new]) if seed < 50 else ()))):
            assert (reply.text, reply.answered, reply.task_id, reply.context_id) == (
                answer,
                True,
                "t",
                "c",
            ), seed


def test_the_whole_task_mends_any_gap():
    for seed in SEEDS:
        events, whole, answer = stream(rng := random.Random(seed))
        assert assembled([*(each for each in events if rng.random() < 0.5), whole, whole]).text == answer, (
            seed
        )


@given(
    st.lists(
        st.sampled_from(["10", "100", "1", "0", "東京", "大阪", "東京大阪", "a ", " b", "Done", "Wait..."]),
        min_size=1,
    )
)
def test_separate_texts_stay_apart_and_none_is_dropped_whatever_they_look_like(texts):
    artifacts = [artifact(text, id=str(n)) for n, text in enumerate(texts)]
    for events in (
        [task("completed", artifacts=artifacts)],
        [*(chunk(text, id=str(n)) for n, text in enumerate(texts)), END],
        [*(status("working", text) for text in texts), END],
        [task("completed", history=[ASKED, *map(said, texts)])],
        list(map(said, texts)),
    ):
        assert assembled(events).text.split("\n\n") == texts


def test_a_limit_bounds_the_answer_and_any_cut_is_marked():
    for seed in SEEDS:
        events, whole, answer = stream(rng := random.Random(seed))
        events.append(rng.choice([status("completed"), whole]))
        kept, mark, _ = assembled(events, limit := rng.randint(1, 120)).text.partition("…[cut: ")
        assert len(kept) <= limit + 4, seed
        assert mark or kept == answer, seed
