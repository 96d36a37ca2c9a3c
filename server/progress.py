"""The log's entry for each round."""

import logging
from collections import Counter, deque
from statistics import median_low
from typing import Any

log = logging.getLogger("defend.rounds")
_LABELS = {"gacc": "GAcc", "srec": "SRec", "asr": "ASR"}
_WARNINGS = {"missing": "no reply from", "invalid": "an invalid reply from", "excluded": "excluded"}
_MOST_NAMED = 10


def duration(seconds: float) -> str:
    """A rough length of time, in the unit that suits it."""
    for unit, size in ("days", 86400), ("h", 3600), ("min", 60):
        if seconds >= 1.5 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


class Progress:
    """Logs each round's figures, its verdicts and the time left."""

    def __init__(self, numbers: range) -> None:
        self._numbers = numbers
        self._seconds: deque[float] = deque(maxlen=15)

    def report(self, record: dict[str, Any], excluded: int) -> None:
        """Log a stored round. `excluded` is the length of the blacklist."""
        number, last = record["round"], self._numbers[-1]
        self._seconds.append(record["seconds"])
        # A median, because a round that waited for vehicles says nothing about the next.
        left = median_low(self._seconds) * (last - number)
        split = "test" if record.get("test") else "validation"
        rates = {key: record[split][key] for key in _LABELS if record[split][key] is not None}
        counts = Counter(str(verdict["status"]) for verdict in record["verdicts"].values())
        parts = [
            f"{split} " + ", ".join(f"{_LABELS[key]} {rate:.1%}" for key, rate in rates.items()),
            ", ".join(f"{count} {status}" for status, count in sorted(counts.items())),
            "rolled back" if record["rolled_back"] else "",
            f"{excluded} excluded so far",
            f"{duration(left)} left",
        ]
        fields = {"round": number, "split": split, **rates, "verdicts": counts}
        text = "; ".join(filter(None, parts))
        log.info("Round %d of %d: %s", number, last, text, extra={"fields": fields})
        for status, words in _WARNINGS.items():
            if names := [v for v, each in record["verdicts"].items() if each["status"] == status]:
                more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
                listed = ", ".join(names[:_MOST_NAMED]) + more
                extra = {"fields": {"round": number, status: names}}
                log.warning("Round %d: %s %s", number, words, listed, extra=extra)
