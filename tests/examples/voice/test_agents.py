"""The voice example's two agents, as a client that is no browser sees them."""

import base64
import json
import re

import pytest

from tests.harness.client import Caller, message, states, text_of, until_first_chunk
from tests.harness.processes import ROOT, World
from tests.harness.programs import program
from tests.harness.voice import EXAMPLE, PNG, Parrot, Voicevox, encoded, serve, wav_of
from tests.harness.waiting import eventually


@pytest.fixture(scope="module")
def voice(tmp_path_factory):
    """Both agents on the offline model, and the speech agent on a model too."""
    with (
        Voicevox() as voicevox,
        Parrot() as parrot,
        World(tmp_path_factory.mktemp("voice"), VOICEVOX_URL=f" {voicevox.url}/ ") as world,
    ):
        started = [
            serve(world, "comment_agent"),
            serve(world, "speech_agent"),
            serve(world, "speech_agent", **parrot.env, VOICEVOX_SPEAKER=2),
        ]
        world.comment, world.speech, world.summing = (Caller(agent.ready().url) for agent in started)
        world.voicevox, world.parrot = voicevox, parrot
        yield world


def with_file(question="", **file):
    params = message(question)
    params["message"]["parts"].append({"kind": "file", "file": file})
    return params


def parts(*holders):
    artifacts = [a for each in holders for a in each.get("artifacts", [each.get("artifact")]) if a]
    return [part for artifact in artifacts for part in artifact["parts"]]


def sentences(*holders):
    return [part["text"] for part in parts(*holders) if "sentence" in part.get("metadata", {})]


def wavs(*holders):
    return [base64.b64decode(part["file"]["bytes"]) for part in parts(*holders) if "file" in part]


def failure(task):
    assert task["status"]["state"] == "failed"
    return task["status"]["message"]["parts"][0]["text"]


def on_disk(world):
    return b"".join(path.read_bytes() for path in world.home.glob("*.db*"))


@pytest.mark.parametrize("provider", ["openai", "bedrock"])
def test_the_image_reaches_the_model_and_is_kept_nowhere(world, models, provider):
    caller = Caller(serve(world, "comment_agent", **models.env(provider)).ready().url)
    params = with_file(f"これは何？ {provider}", bytes=base64.encodebytes(PNG).decode(), mimeType="IMAGE/JPG")
    with caller.events("message/stream", params) as events:
        events = list(events)
    assert (text_of(*events), states(events)[-1]) == ("w0 w1 w2 w3 w4 ", "completed")
    (request,) = models.about(f"これは何？ {provider}")
    assert encoded(PNG) in (sent := json.dumps(request.json)) and re.search(r'(image/|")png', sent)
    stored = caller.call("tasks/get", {"id": events[0]["id"]})
    assert re.fullmatch(r"\[IMAGE/JPG, \d+ bytes]", stored["history"][0]["parts"][1]["text"])
    assert encoded(PNG)[160:210].encode() not in on_disk(world)

    caller.call("message/send", with_file(f"A WebP for {provider}", bytes=encoded(b"RIFF\0\0\0\0WEBPVP8 ")))
    (request,) = models.about(f"A WebP for {provider}")
    assert re.search(r'(image/|")webp', json.dumps(request.json))


@pytest.mark.parametrize(
    ("file", "reason"),
    [
        ({"bytes": encoded(PNG), "mimeType": "image/png"}, "cannot see images. Set ONETREE_MODEL"),
        ({"bytes": encoded(b"%PDF-1.7"), "mimeType": "application/pdf"}, "application/pdf is not supported"),
        ({"bytes": encoded(b"<svg/>"), "mimeType": "image/png"}, "Send a PNG, JPEG, GIF or WebP"),
        ({"bytes": encoded(PNG.ljust(3_750_001))}, "too large: 3,750,001 bytes, and the limit is 3,750,000"),
        ({"uri": "http://127.0.0.1/screen.png"}, "A URI is not fetched"),
        (None, "Send one image"),
    ],
)
def test_the_comment_agent_says_why_it_makes_no_comment(voice, file, reason):
    task = voice.comment.call("message/send", with_file(**file) if file else message("Look!"))
    assert reason in failure(task) and not text_of(task)


def test_a_short_text_is_spoken_whole_by_zundamon(voice):
    task = voice.speech.send("円周率は3.14です。Call `a.b()` now.")
    assert sentences(task) == ["円周率は3.14です。", "Call `a.b()` now."]
    assert wavs(task) == [wav_of("円周率は3.14です。"), wav_of("Call a.b() now.")]
    files = {(p["file"]["mimeType"], p["metadata"]["credit"]) for p in parts(task) if "file" in p}
    assert files == {("audio/wav", "VOICEVOX:ずんだもん")}


def test_the_example_in_the_docs_saves_the_audio(voice):
    program("curl"), program("jq")
    example = re.search(r"```sh\n(curl.*?)```", (ROOT / "docs/voice.md").read_text(encoding="utf-8"), re.S)[1]
    done = voice.execute("sh", "-c", example.replace("http://127.0.0.1:9012/", voice.speech.url))
    assert (voice.folder / "hello.wav").read_bytes() == wav_of("Hello there."), done.stderr


def test_a_long_text_is_spoken_by_its_leading_sentences_and_the_rest_is_named(voice):
    written = [f"This is sentence {number:03} of a text that goes on and on." for number in range(500)]
    task = voice.speech.send(" ".join(written))
    assert sentences(task) == written[:11]
    (note,) = (part["text"] for part in parts(task) if part.get("metadata") == {"left_out": True})
    assert note == f"Speech stops at 600 characters, so everything from “{written[11]}” on was left out."


def test_the_voice_gets_signs_as_words_and_the_caller_gets_the_text_as_written(voice):
    task = voice.speech.send("値は -1 です。結果:\n- 5 件です。")
    assert sentences(task) == ["値は -1 です。", "結果:", "- 5 件です。"]
    assert wavs(task) == [wav_of("値は マイナス 1 です。"), wav_of("結果:"), wav_of("5 件です。")]


def test_four_are_synthesised_at_once_and_each_is_sent_in_order_when_ready(voice):
    written = [f"Order hold_order{number} is here." for number in range(6)]
    with voice.speech.stream(" ".join(written)) as events:
        eventually(lambda: len(voice.voicevox.asked("Order")) >= 4)
        assert sorted(voice.voicevox.asked("Order")) == written[:4]
        voice.voicevox.release("order1")
        eventually(lambda: written[4] in voice.voicevox.asked("Order"))
        assert written[5] not in voice.voicevox.asked("Order")
        voice.voicevox.release("order0")
        early = [until_first_chunk(events), next(events)]
        assert sentences(*early) == written[:2]
        for number in (5, 4, 3, 2):
            voice.voicevox.release(f"order{number}")
        assert wavs(*early, *events) == list(map(wav_of, written))


def test_cancel_stops_the_synthesis(voice):
    with voice.speech.stream("Cancel hold_cancel now. " * 9) as events:
        task = next(events)
        eventually(lambda: len(voice.voicevox.asked("Cancel")) == 4)
        assert voice.speech.call("tasks/cancel", {"id": task["id"]})["status"]["state"] == "canceled"
        voice.voicevox.release("cancel")
        assert not wavs(*events)
    voice.speech.send("By now a fifth would have been asked for.")
    assert len(voice.voicevox.asked("Cancel")) == 4


def test_a_sentence_that_fails_is_reported_and_the_rest_go_on(voice):
    with voice.speech.stream("First. This is broken. Third.") as events:
        events = list(events)
    reason = "VOICEVOX answered /synthesis with HTTP 500."
    assert wavs(*events) == [wav_of("First."), wav_of("Third.")]
    assert parts(*events)[2]["metadata"] == {"sentence": 2, "error": reason}
    assert f"Sentence 2 failed. {reason}" in json.dumps([event.get("status") for event in events])
    assert states(events)[-1] == "completed"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("All broken.", "HTTP 500"),
        ("It is empty. It is silent.", "no sound in it"),
        ("... ---", "no words"),
        ("});", "nothing that a voice can say"),
        ("a" * 100_001, "1 to 100,000 characters"),
    ],
    ids=["broken", "soundless", "wordless", "only brackets", "too long"],
)
def test_a_task_fails_if_nothing_is_spoken(voice, text, reason):
    assert reason in failure(voice.speech.send(text))


def test_speech_starts_while_the_model_is_still_summing_up(voice):
    with voice.summing.stream("Early words. Then pause_summary more.") as events:
        first = until_first_chunk(events)
        voice.parrot.release("summary")
        assert [sentences(first), sentences(*events)] == [["Early words."], ["Then pause_summary more."]]
    assert parts(first)[1]["metadata"] == {"credit": "VOICEVOX:四国めたん"}
    assert "Sum the user's text up" in json.dumps(voice.parrot.requests[-1].json)


def test_a_model_that_runs_on_is_stopped(voice):
    task = voice.summing.send("The model says this same sentence again and again. " * 20 + "pause_never")
    assert (task["status"]["state"], len(wavs(task))) == ("completed", 12)


def test_a_failing_model_is_named(voice):
    assert failure(voice.summing.send("Please fail.")).startswith("The model openai:parrot failed")


def test_audio_stays_in_memory_for_callers_who_poll_and_out_of_the_database(voice):
    task = voice.speech.send("Poll for this.")
    assert wavs(voice.speech.call("tasks/get", {"id": task["id"]})) == [wav_of("Poll for this.")]
    assert encoded(wav_of("Poll for this."))[100:150].encode() not in on_disk(voice)
    for _ in range(4):  # 13 MB each
        voice.speech.send("A long one. " * 10)
    stored = voice.speech.call("tasks/get", {"id": task["id"]})
    assert text_of(stored) == "Poll for this.[audio/wav, 4844 bytes]"


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ({"VOICEVOX_URL": "127.0.0.1:50021"}, "VOICEVOX_URL"),
        ({"VOICEVOX_SPEAKER": "99"}, "VOICEVOX_SPEAKER"),
        ({"VOICEVOX_TIMEOUT": "soon"}, "VOICEVOX_TIMEOUT"),
    ],
)
def test_a_wrong_setting_is_named(voice, setting, reason):
    done = voice.run("child", EXAMPLE / "speech_agent.py", "--port", 0, **setting)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and done.stderr.startswith(reason)
