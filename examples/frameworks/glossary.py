"""The one tool of every agent here."""

PAGES = {
    "hop": "A hop is one A2A call. It has a span on the caller's side and one on the server's.",
    "session": "A session groups the questions of one conversation. It travels in baggage.",
    "trace": "A trace holds every span of one question, from all the agents that worked on it.",
}


def search_docs(query: str) -> str:
    """Look a word of tracing up."""
    return "\n".join(page for word, page in PAGES.items() if word in query.lower()) or "Nothing found."
