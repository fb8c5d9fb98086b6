"""For the voice example: VOICEVOX and a vision model at the wire, and small media files."""

import base64
import io
import random
import re
import struct
import threading
import wave
import zlib
from collections import defaultdict

from tests.harness.doubles import Double
from tests.harness.models import _openai
from tests.harness.processes import ROOT

EXAMPLE = ROOT / "examples" / "voice"
SPEAKERS = [
    {"name": "四国めたん", "styles": [{"name": "ノーマル", "id": 2}]},
    {"name": "ずんだもん", "styles": [{"name": "ノーマル", "id": 3}]},
]


def serve(world, file, **env):
    return world.serve("child", EXAMPLE / f"{file}.py", **env)


def wav_of(text):
    """Noise that is the same for the same text: 0.3 s, or 60 s if the text says "long".

    There are no samples if it says "empty", and they are all zero if it says "silent".
    """
    samples = random.Random(text).randbytes(960_000 if "long" in text else 4800)
    if "empty" in text:
        samples = b""
    if "silent" in text:
        samples = bytes(4800)
    with wave.open(file := io.BytesIO(), "wb") as wav:
        wav.setparams((1, 2, 8000, 0, "NONE", ""))
        wav.writeframes(samples)
    return file.getvalue()


def _png():
    """Twelve by twelve pixels of noise: too small for the tracing to tell it from a word by its length."""
    rows = b"".join(b"\0" + random.Random(row).randbytes(36) for row in range(12))
    chunks = (b"IHDR" + struct.pack(">IIB4B", 12, 12, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND")
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


PNG = _png()


def encoded(data):
    return base64.b64encode(data).decode()


class Holding(Double):
    """Where a text says `WORD_NAME`, the double waits until `release("NAME")`."""

    WORD = "hold"

    def __init__(self):
        self._holds = defaultdict(threading.Event)
        self._lock = threading.Lock()
        super().__init__()

    def __exit__(self, *_):
        for hold in self._holds.values():
            hold.set()
        super().__exit__()

    def release(self, name):
        self._hold(name).set()

    def wait_if_told(self, text):
        if found := re.search(rf"{self.WORD}_(\w+)", text):
            assert self._hold(found[1]).wait(60), f"{found[0]} was never released."

    def _hold(self, name):
        with self._lock:
            return self._holds[name]


class Voicevox(Holding):
    """It fails for a sentence that says "broken"."""

    def asked(self, marker):
        """The sentences with `marker` whose synthesis has begun."""
        return [r.query["text"] for r in self.requests if marker in r.query.get("text", "")]

    def answer(self, request):
        if (request.command, request.route) == ("GET", "/speakers"):
            return request.reply(200, SPEAKERS)
        if request.command != "POST" or request.query.get("speaker") not in ("2", "3"):
            return request.reply(422, {"detail": "Unprocessable"})
        if request.route == "/audio_query":
            return request.reply(200, {"accent_phrases": [], "kana": request.query["text"]})
        if request.route != "/synthesis" or request.headers["content-type"] != "application/json":
            return request.reply(404, {"detail": "Not Found"})
        self.wait_if_told(text := request.json["kana"])
        if "broken" in text:
            return request.reply(500, {"detail": "Internal Server Error"})
        request.reply(200, wav_of(text), {"content-type": "audio/wav"})


class Parrot(Holding):
    """An OpenAI model that streams the user's text back, a word at a time.

    It fails if that says "fail", ends with `content_filter` if it says "censored", and is throttled, with a
    `Retry-After` of N seconds, if it says "busy-N".
    """

    WORD = "pause"

    @property
    def env(self):
        return {"ONETREE_MODEL": "openai:parrot", "OPENAI_BASE_URL": f"{self.url}/v1"}

    def answer(self, request):
        text = "".join(block.get("text", "") for block in request.json["messages"][-1]["content"])
        if "fail" in text:
            return request.reply(400, {"error": {"message": "Cannot answer"}})
        if busy := re.search(r"busy-(\d+)", text):
            return request.reply(429, {"error": {"message": "Rate limit reached"}}, {"retry-after": busy[1]})
        reason = "content_filter" if "censored" in text else ""
        request.stream(_openai([], self._words(text), reason), headers={"content-type": "text/event-stream"})

    def _words(self, text):
        for word in re.findall(r"\S+\s*", text):
            self.wait_if_told(word)
            yield word
