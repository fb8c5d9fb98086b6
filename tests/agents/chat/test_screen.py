"""What an answer can write to the terminal."""

import io

import pytest
from rich.console import Console

from onetree.agents.chat.screen import Screen, _Streaming

pytestmark = pytest.mark.fast


@pytest.mark.parametrize(
    "answer",
    [
        "See <https://a.example/%1B%5D52;c;eA==%07%1B%5B2J>",
        "| a |\n|---|\n| <https://a.example/%C2%9B2J> |",
        "> - [a &#x202E; b](https://a.example/%1B%5B2J) ![&#x202E;](x%1B)",
        "```\n\x1b[2J\n```",
    ],
)
def test_no_escape_survives_the_decoding_of_markdown(answer):
    screen = Screen()
    screen.out = Console(file=io.StringIO(), force_terminal=True, color_system=None, width=200)
    streaming = _Streaming()
    streaming.text(answer)
    screen.out.print(streaming)
    screen.answer(answer)
    written = screen.out.file.getvalue()
    assert "2J" in written
    assert written.replace("\n", "").isprintable()
