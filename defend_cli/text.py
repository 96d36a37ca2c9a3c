"""Showing users' text in a terminal, where control characters would be obeyed."""

import textwrap
from collections.abc import Iterable, Sequence

from defend_common.text import printable

__all__ = ["paragraph", "printable", "table"]


def paragraph(text: str) -> str:
    """`text` in lines that a terminal holds. Names stay whole, so that they can be copied."""
    return textwrap.fill(printable(text), 100, break_long_words=False, break_on_hyphens=False)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str = "<") -> str:
    """Aligned columns. `align` has `<` or `>` for each; the last one holds for the rest."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = align.ljust(len(widths), align[-1])
    return "\n".join("  ".join(map("{:{}{}}".format, row, sides, widths)).rstrip() for row in cells)
