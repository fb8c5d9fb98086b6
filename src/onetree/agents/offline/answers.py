"""What the offline model says: one passage at a time, or else what it can do."""

import re
from typing import Any

from onetree.agents.docs.passages import SOURCE

EXPERT_OFFER = "I search my documentation and quote it. Ask me about a feature or a task."
NO_MORE = "The search has nothing more on that."
_MAX_LINES = 24
_MAX_CHARACTERS = 1400


def offer(cards: list[dict[str, Any]]) -> str:
    """What the parent can do, as its children's cards put it."""
    agents = "\n".join(f"- **{card['name']}**: {card['description']}" for card in cards)
    return f"I can tell the time, and pass your question to these agents:\n\n{agents}"


def best_passage(result: str) -> str:
    """The first passage of the built-in search, and the names of the next. Other results stay as they are."""
    if not result.startswith(SOURCE):
        return result
    first, *others = re.split(rf"\n\n(?={re.escape(SOURCE)}`)", result)
    names = " and ".join(f"`{other.split('`')[1]}`" for other in others)
    return _shortened(first) + (f'\n\nSay "more" for {names}.' if others else "")


def _shortened(passage: str) -> str:
    kept = "\n".join(passage.split("\n")[:_MAX_LINES])
    if len(kept) > _MAX_CHARACTERS:
        kept = kept[:_MAX_CHARACTERS].rpartition(" ")[0]
    if kept == passage:
        return passage
    return kept.rstrip() + ("\n…\n```" if kept.count("```") % 2 else "\n\n…")
