"""Reads a JSON list of texts, and prints what Logfire's scrubber and detect-secrets make of each.

It runs in `.venv-scrubbers`. Both have their default patterns, and neither uses the network.
"""

import json
import sys
import tempfile
from pathlib import Path

from detect_secrets.core.scan import scan_file
from detect_secrets.settings import default_settings
from logfire._internal.scrubbing import Scrubber


def by_logfire(texts):
    scrubber = Scrubber(None)
    for text in texts:
        value, notes = scrubber.scrub_value(("attributes", "tool.result"), text)
        yield str(value) if notes else text


def by_detect_secrets(texts):
    """It only reports, so a text in which it finds anything counts as wholly masked."""
    with tempfile.TemporaryDirectory() as folder, default_settings() as settings:
        settings.disable_filters("detect_secrets.filters.common.is_ignored_due_to_verification_policies")
        file = Path(folder) / "text"
        for text in texts:
            file.write_text(text, encoding="utf-8", errors="replace")
            yield "" if any(scan_file(str(file))) else text


if __name__ == "__main__":
    given = json.load(sys.stdin)
    json.dump([list(by_logfire(given)), list(by_detect_secrets(given))], sys.stdout)
