"""Downloads the English voice, 64 MB, into the Hugging Face cache. The agents never download anything."""

import hashlib
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

_REPOSITORY = "rhasspy/piper-voices"
_MODEL = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_SHA256 = {
    _MODEL: "6f52a751e2349abe7a76735eb09dc1875298c77ea2342ffd2fef79ff81b87f22",
    f"{_MODEL}.json": "141d612cc0a95ed7efc1ca936b845c2364967f2e9217c5dbfcf69fc4d6c65860",
}


def english_model() -> str | None:
    """The model's path, if it and its settings have been downloaded."""
    model, config = (try_to_load_from_cache(_REPOSITORY, name) for name in _SHA256)
    if isinstance(model, str) and isinstance(config, str):
        return model
    return None


def fetch() -> None:
    for name, expected in _SHA256.items():
        try:
            path = Path(hf_hub_download(_REPOSITORY, name))
        except OSError as error:
            sys.exit(f"Cannot download {name} from {_REPOSITORY}: {' '.join(str(error).split())}")
        if hashlib.sha256(path.read_bytes()).hexdigest() != expected:
            path.resolve().unlink()
            sys.exit(f"{name} does not have the expected checksum, and was removed. Try again.")


if __name__ == "__main__":
    fetch()
