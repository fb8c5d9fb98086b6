"""Puts `./.env` into the environment. Commands do that; `setup()` in somebody's program does not."""

import io
import os
from pathlib import Path

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from onetree.errors import UsageProblem
from onetree.tracing.settings import TracingSettings, read

# Other libraries read these too, and would trip over a blank or padded value.
_PREFIXES = ("ONETREE_", "LANGFUSE_", "OTEL_", "OPENAI_", "ANTHROPIC_", "AWS_")


def load_dotenv() -> None:
    """A variable that is already set wins, unless it is blank."""
    for name, value in [*_tidy(dict(os.environ)), *_tidy(_read_dotenv(Path(".env")))]:
        if name.startswith(_PREFIXES):
            value = os.environ.pop(name, "").strip() or value.strip()
        if value:
            os.environ.setdefault(name, value)


def load_tracing_settings() -> TracingSettings:
    """The library's settings, for a command."""
    load_dotenv()
    return read(TracingSettings)


def _tidy(values: dict[str, str]) -> list[tuple[str, str]]:
    return [(k.upper() if k.upper().startswith(_PREFIXES) else k, v) for k, v in values.items()]


def _read_dotenv(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UsageProblem(f"Cannot read .env ({error}). Save it as UTF-8 text.") from None
    for binding in parse_stream(io.StringIO(text)):
        line = binding.original.string
        if binding.error or "\0" in line or (binding.key and binding.value is None):
            number = binding.original.line + line[: len(line) - len(line.lstrip())].count("\n")
            raise UsageProblem(f"Line {number} of .env is not NAME=value. Mend it, or start it with #.")
    return {name: value or "" for name, value in dotenv_values(stream=io.StringIO(text)).items()}
