"""Small pieces of text for people."""


def printable(text: object) -> str:
    """`text` with each control character written as its escape, since a terminal would obey it."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))
