"""Users' text, made safe for a log or a terminal."""


def printable(text: str, keep: str = "") -> str:
    """Spell out control characters, except those in `keep`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)
