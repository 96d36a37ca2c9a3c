"""Names as people write them: in any case, with hyphens, underscores or spaces, or mistyped."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """The form in which two spellings of one name are equal."""
    return re.sub(r"[-_\s]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def did_you_mean(word: str, valid: Iterable[str]) -> str:
    """A question to end a message with, which offers the valid word most like `word`, if any."""
    by_plain = {plain(each).lstrip("_"): each for each in valid}
    close = difflib.get_close_matches(plain(word[:100]).lstrip("_"), by_plain, n=1)
    return f"; did you mean {by_plain[close[0]]!r}?" if close else ""
