"""The voice example's page in Chromium, with auth on."""

import json
import re
from dataclasses import replace
from itertools import pairwise

import pytest
from inline_snapshot import snapshot
from playwright.sync_api import expect

from onetree.testing import assert_one_tree, render
from tests.harness.browser import chromium
from tests.harness.langfuse import PROJECT, Langfuse
from tests.harness.processes import World, free_port, http
from tests.harness.voice import PNG, Parrot, Voicevox, encoded, serve, wav_of
from tests.harness.waiting import eventually

pytestmark = pytest.mark.peer

TOKEN = "page-token-0123456789"
IMAGE = {"name": "screen.png", "mimeType": "image/png", "buffer": PNG}
RECORD_AUDIO = """
window.played = [];
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (at) {
  played.push({ at, seconds: this.buffer.duration });
  window.audio = this.context;
  start.call(this, at);
};
"""
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def voice(tmp_path_factory):
    with (
        Voicevox() as voicevox,
        Parrot() as parrot,
        Langfuse() as langfuse,
        World(tmp_path_factory.mktemp("page"), **parrot.env, **langfuse.env, ONETREE_TOKEN=TOKEN) as world,
        chromium("--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream") as browser,
    ):
        agents = [serve(world, "comment_agent"), serve(world, "speech_agent", VOICEVOX_URL=voicevox.url)]
        world.env["ONETREE_AGENT_URLS"] = ",".join(each.url for each in agents)
        world.server = serve(world, "page_server")
        for process in world.processes:
            process.ready()
        world.voicevox, world.parrot, world.langfuse, world.browser = voicevox, parrot, langfuse, browser
        yield world


@pytest.fixture
def page(voice):
    """The page, with the token entered."""
    with voice.browser.new_context() as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: TOKEN in request.url and faults.append(request.url))
        page.add_init_script(RECORD_AUDIO)
        page.goto(voice.server.url)
        send(page, "Hello.")
        expect(page.get_by_role("alert")).to_contain_text("Enter the token")
        page.get_by_label("Token").fill(f" {TOKEN} ")
        yield page
        assert not faults


def send(page, text, image=None):
    if image:
        page.locator("#file").set_input_files(image)
        expect(page.locator("#preview")).to_be_visible()
    page.get_by_label("Question or text").fill(text)
    page.get_by_role("button", name="Send").click()


def trace_of(voice, question, count):
    def root():
        return [s for s in voice.langfuse.spans if s.attributes.get("langfuse.observation.input") == question]

    spans = voice.langfuse.trace(eventually(root)[0].trace_id, count)
    assert_one_tree(spans)
    return spans


def shape(spans):
    """With siblings sorted by name, since which of them overlap differs from run to run."""
    return render(replace(span, start=0, end=1) for span in spans)


def test_a_turn_is_spoken_and_is_one_tree_without_media(voice, page):
    question = "ここが違います。 Fix <img src=x onerror=alert(1)> now."
    send(page, question, IMAGE)
    expect(page.get_by_role("status")).to_have_text("Done")
    expect(page.locator("#comment")).to_have_text(question)
    expect(page.get_by_role("listitem")).to_have_text(question.split(" ", 1))
    expect(page.locator("#credit")).to_have_text("Voice: VOICEVOX:ずんだもん")
    assert page.locator("img").count() == 1
    assert encoded(PNG) in json.dumps(voice.parrot.requests[-2].json)

    spans = trace_of(voice, question, 13)
    url = f"{voice.langfuse.url}/project/{PROJECT}/traces/{spans[0].trace_id}"
    expect(page.get_by_role("link")).to_have_attribute("href", url)
    expect(page.locator("#spans .bar")).to_have_count(13)
    assert shape(spans) == snapshot("""\
[voice-page] turn
├─ [voice-page] SendStreamingMessage
│  └─ [comment-agent] SendStreamingMessage
│     └─ invoke_agent comment-agent
│        └─ [comment-agent] execute_event_loop_cycle
│           └─ [comment-agent] chat
└─ [voice-page] SendStreamingMessage
   └─ [speech-agent] SendStreamingMessage
      ├─ [speech-agent] synthesise
      ├─ [speech-agent] synthesise
      └─ invoke_agent speech-agent
         └─ [speech-agent] execute_event_loop_cycle
            └─ [speech-agent] chat
""")
    exported = b"".join(voice.langfuse.bodies)
    assert b"[audio/wav, 4844 bytes]" in exported and TOKEN.encode() not in exported
    for media in (PNG, wav_of("ここが違います。")):
        assert encoded(media)[100:140].encode() not in exported and media[100:140] not in exported


def test_audio_plays_in_order_without_gaps_while_the_rest_is_on_its_way(voice, page):
    send(page, "A long start. This is broken. Then more. And the end hold_gaps.")
    expect(page.locator("li[aria-current]")).to_have_text("A long start.")
    expect(page.get_by_role("listitem").nth(1)).to_contain_text("Not spoken. VOICEVOX answered")
    voice.voicevox.release("gaps")
    played = eventually(lambda: page.evaluate("played.length == 3 && played"))
    assert [each["seconds"] for each in played] == pytest.approx([60, 0.3, 0.3], abs=0.001)
    assert all(after["at"] == before["at"] + before["seconds"] for before, after in pairwise(played))

    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("status")).to_have_text("Stopped")
    expect(page.locator("li[aria-current]")).to_have_count(0)
    eventually(lambda: page.evaluate("audio.state") == "closed")


def test_the_mark_moves_to_the_sentence_being_spoken(page):
    send(page, "Short. Then a long one.")
    expect(page.locator("li[aria-current]")).to_have_text("Then a long one.")


def test_stop_cancels_the_speech_and_leaves_one_tree(voice, page):
    send(page, question := "A long start. Then hold_stop.")
    expect(page.locator("li[aria-current]")).to_be_visible()
    eventually(lambda: voice.voicevox.asked("hold_stop"))
    page.get_by_role("button", name="Stop").click()
    assert shape(trace_of(voice, question, 10)) == snapshot("""\
[voice-page] turn (cancelled)
├─ [voice-page] CancelTask (cancelled)
│  └─ [speech-agent] CancelTask (cancelled)
└─ [voice-page] SendStreamingMessage (cancelled)
   └─ [speech-agent] SendStreamingMessage (cancelled)
      ├─ [speech-agent] synthesise
      ├─ [speech-agent] synthesise (cancelled)
      └─ invoke_agent speech-agent
         └─ [speech-agent] execute_event_loop_cycle
            └─ [speech-agent] chat
""")


def test_stop_while_the_last_audio_plays_cancels_the_turn(voice, page):
    def speech_has_ended():
        hops = [span for span in voice.langfuse.spans if span.name == "[voice-page] SendStreamingMessage"]
        return any(question in str(span.attributes) for span in hops)

    send(page, question := "One long sentence, already synthesised.")
    expect(page.locator("li[aria-current]")).to_be_visible()
    eventually(speech_has_ended)
    page.get_by_role("button", name="Stop").click()
    assert shape(trace_of(voice, question, 7)) == snapshot("""\
[voice-page] turn (cancelled)
└─ [voice-page] SendStreamingMessage
   └─ [speech-agent] SendStreamingMessage
      ├─ [speech-agent] synthesise
      └─ invoke_agent speech-agent
         └─ [speech-agent] execute_event_loop_cycle
            └─ [speech-agent] chat
""")


def test_the_page_says_what_was_not_spoken(page):
    send(page, " ".join(f"Number {number} {'goes on and on ' * 12}here." for number in range(5)))
    expect(page.get_by_role("status")).to_have_text("Partly spoken")
    expect(page.get_by_role("listitem")).to_have_count(3)
    expect(page.locator("#left-out")).to_contain_text("everything from “Number 3 goes")
    send(page, "This is broken. Also broken. Not this.")
    expect(page.locator("li small")).to_have_text([re.compile("HTTP 500"), "Not spoken."])
    expect(page.get_by_role("status")).to_have_text("Partly spoken")
    expect(page.locator("#left-out")).to_be_hidden()
    send(page, "Use\n!=\n});")
    expect(page.get_by_role("listitem")).to_have_text(["Use", "!=", re.compile("Not spoken. It has nothing")])


def test_a_wait_for_the_model_is_shown_and_a_cut_comment_is_not_spoken(voice, page):
    send(page, "busy-20", IMAGE)
    expect(page.locator("#note")).to_contain_text(re.compile(r"which is throttled \(\d+ s of 30\)"))
    send(page, "busy-60")
    expect(page.get_by_role("alert")).to_contain_text("Ask again later, raise its quota")
    expect(page.locator("#note")).to_be_empty()
    send(page, "It is censored. So it")
    expect(page.get_by_role("alert")).to_contain_text("stopped by a content filter")
    expect(page.get_by_role("status")).to_have_text("Failed")
    assert not voice.voicevox.asked("censored")


def test_text_and_a_picture_pasted_together_both_arrive(page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("""async () => {
      const canvas = new OffscreenCanvas(20, 20);
      canvas.getContext("2d");
      const both = { "image/png": await canvas.convertToBlob(), "text/plain": "Pasted." };
      await navigator.clipboard.write([new ClipboardItem(both)]);
    }""")
    box = page.get_by_label("Question or text")
    for focused in (page.get_by_label("Token"), box, page.get_by_role("heading").first):
        box.fill("The last question.")
        focused.click()
        page.keyboard.press("ControlOrMeta+V")
        expect(box).to_have_value("Pasted.")
        page.get_by_role("button", name="Remove image").click()
    expect(page.get_by_label("Token")).to_have_value(f" {TOKEN} ")


def test_a_turn_waits_for_an_image_that_is_still_being_read(voice, page):
    page.evaluate("""() => {
      const read = createImageBitmap;
      const released = new Promise((resolve) => (window.release = resolve));
      window.createImageBitmap = (file) => released.then(() => read(file));
    }""")
    page.locator("#file").set_input_files(IMAGE)
    page.get_by_label("Question or text").fill("Wait for it.")
    page.keyboard.press("Enter")
    page.evaluate("release()")
    expect(page.locator("#comment")).to_have_text("Wait for it.")
    assert any(encoded(PNG) in json.dumps(request.json) for request in voice.parrot.requests[-2:])


def test_enter_that_is_held_sends_once_and_many_sends_end_with_the_last(page):
    turns = []
    page.on("request", lambda request: request.url.endswith("/turns") and turns.append(request))
    page.get_by_label("Question or text").fill("Held.")
    for _ in range(30):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    expect(page.get_by_role("status")).to_have_text("Done")
    assert len(turns) == 1

    page.evaluate("for (let sent = 0; sent < 20; sent++) document.forms[0].requestSubmit()")
    for _ in range(10):
        page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Done")
    expect(page.get_by_role("listitem")).to_have_text(["Held."])
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_turn_with_only_empty_sound_fails_also_in_the_trace(voice, page):
    send(page, question := "It is empty.")
    expect(page.get_by_role("status")).to_have_text("Failed")
    expect(page.get_by_role("alert")).to_contain_text("no sound in it")
    failed = [span.name for span in trace_of(voice, question, 7) if span.error]
    assert {"[voice-page] turn", "[speech-agent] synthesise"} <= set(failed)


def test_with_the_store_off_the_page_says_why_it_has_no_tree(voice, page):
    page.goto(serve(voice, "page_server", ONETREE_STORE="false").ready().url)
    send(page, "Unstored.")
    page.get_by_label("Token").fill(TOKEN)
    send(page, "Unstored.")
    expect(page.locator("#trace")).to_contain_text("the store, which is off. Unset ONETREE_STORE")


def test_closing_the_tab_cancels_the_comment_and_leaves_one_tree(voice, page):
    send(page, question := "Before pause_close", IMAGE)
    expect(page.locator("#comment")).to_have_text("Before")
    page.close(run_before_unload=True)
    assert shape(trace_of(voice, question, 8)) == snapshot("""\
[voice-page] turn (cancelled)
├─ [voice-page] CancelTask (cancelled)
│  └─ [comment-agent] CancelTask (cancelled)
└─ [voice-page] SendStreamingMessage (cancelled)
   └─ [comment-agent] SendStreamingMessage (cancelled)
      └─ invoke_agent comment-agent (cancelled)
         └─ [comment-agent] execute_event_loop_cycle (cancelled)
            └─ [comment-agent] chat (cancelled)
""")


def test_a_failure_is_shown_and_marks_the_root(voice, page):
    send(page, question := "Please fail.", IMAGE)
    expect(page.get_by_role("alert")).to_contain_text("The model openai:parrot failed")
    assert shape(trace_of(voice, question, 6)) == snapshot("""\
[voice-page] turn (error)
└─ [voice-page] SendStreamingMessage (error)
   └─ [comment-agent] SendStreamingMessage (error)
      └─ invoke_agent comment-agent (error)
         └─ [comment-agent] execute_event_loop_cycle (error)
            └─ [comment-agent] chat (error)
""")


def test_an_image_can_be_pasted_dropped_or_captured_and_a_large_one_is_shrunk(voice, page):
    give = """async ([kind, side]) => {
      const noise = new ImageData(side, side);
      for (let at = 0; at < noise.data.length; at++) noise.data[at] = Math.random() * 256;
      const canvas = new OffscreenCanvas(side, side);
      canvas.getContext("2d").putImageData(noise, 0, 0);
      const data = new DataTransfer();
      data.items.add(new File([await canvas.convertToBlob()], "screen.png", { type: "image/png" }));
      const Kind = kind == "paste" ? ClipboardEvent : DragEvent;
      document.dispatchEvent(new Kind(kind, { clipboardData: data, dataTransfer: data }));
    }"""
    for attach, kind in (
        (lambda: page.evaluate(give, ["paste", 20]), "png"),
        (lambda: page.evaluate(give, ["drop", 1100]), "jpeg"),
        (page.get_by_role("button", name="Capture screen").click, "jpeg"),
    ):
        attach()
        expect(page.locator("#preview")).to_be_visible()
        send(page, "Seen.")
        expect(page.get_by_role("status")).to_have_text("Done")
        assert f"data:image/{kind};base64," in json.dumps(voice.parrot.requests[-2].json)
        page.get_by_role("button", name="Remove image").click()

    page.locator("#file").set_input_files(__file__)
    expect(page.get_by_role("alert")).to_contain_text("test_page.py is not an image")


def test_behind_a_proxy_that_holds_streams_back_the_page_says_so_and_still_speaks(page):
    page.clock.install()
    page.route("**/turns", lambda route: None)  # such a proxy never answers
    send(page, "Late.")
    page.clock.fast_forward(10_000)
    expect(page.get_by_role("alert")).to_contain_text("hold streams back")
    expect(page.get_by_role("listitem")).to_have_text(["Late."])


def test_events_and_characters_may_be_split_across_reads(page):
    wire = ': ping\r\n\r\ndata: {"text":\r\ndata: "日本語🎤"}\r\n\r\ndata: 2\n\ndata: {"cut'
    read = """async (wire) => {
      const { events } = await import("./a2a.js");
      const bytes = new TextEncoder().encode(wire);
      const start = (to) => (bytes.forEach((byte) => to.enqueue(Uint8Array.of(byte))), to.close());
      return Array.fromAsync(events(new ReadableStream({ start })));
    }"""
    assert page.evaluate(read, wire) == [{"text": "日本語🎤"}, 2]


@pytest.mark.parametrize("path", ["/turns", "/turns/1", "/agents/comment", "/agents/speech"])
def test_calls_need_the_token_and_other_origins_are_refused(voice, path):
    url, auth = voice.server.url + path, {"authorization": f"Bearer {TOKEN}"}
    elsewhere = {"origin": f"http://127.0.0.1:{free_port()}"}
    assert http.post(url, json={}).status_code == 401
    assert http.post(url, json={}, headers=auth | elsewhere).status_code == 403
