"""Users' text, on its way to a terminal."""


def printable(text: str) -> str:
    """On one line, and with no escape code."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
