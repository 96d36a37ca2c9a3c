"""How the page names a vehicle, and the address of its record."""

from collections import Counter
from urllib.parse import quote

from defend_report.history import History

_TAG_START = 8


class Links:
    """For one run. `run_name` tells it from the other runs of its page, if there are any."""

    def __init__(self, run: History, run_name: str | None) -> None:
        self._prefix = f"#run={_quoted(run_name)}&" if run_name else "#"
        self._starts = Counter(name[:_TAG_START] for name in run.vehicles if run.campaign)

    def to(self, vehicle: str) -> str:
        return f"{self._prefix}vehicle={_quoted(vehicle)}"

    def short(self, vehicle: str) -> str:
        """The start of a link tag, which `defend explain` accepts too. Other names stay whole."""
        start = vehicle[:_TAG_START]
        return start if self._starts[start] == 1 else vehicle


def _quoted(name: str) -> str:
    return quote(name, safe="", errors="backslashreplace")
