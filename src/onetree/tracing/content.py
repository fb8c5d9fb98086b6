"""What a trace holds in place of content that it cannot hold."""


def media_note(kind: str, size: int) -> str:
    """Such as "[image/png, 300 bytes]", in place of the image."""
    return f"[{kind}, {size} bytes]"


def encodable(text: str) -> str:
    """JSON can hold half a surrogate pair, and UTF-8 cannot. Each such half becomes a question mark."""
    if text.isascii():
        return text
    return text.encode(errors="replace").decode()
