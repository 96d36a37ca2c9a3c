"""The outcome of finished, simulated runs, for the terminal."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from defend_cli.text import table
from defend_common.text import printable

if TYPE_CHECKING:
    from server.store import RunFolder

_HEADER = [
    "run",
    "GAcc",
    "balanced",
    "SRec",
    "ASR",
    "reverse",
    "attackers excluded",
    "honest excluded",
]
_NAMED = 40


def outcome_table(runs: Mapping[str, "RunFolder"]) -> str:
    """A row of test figures for each run, and who was excluded."""
    rows, notes = [], []
    for name, folder in runs.items():
        summary, malicious = folder.summary() or {}, (folder.truth() or {})["malicious"]
        rates = map(summary.get, ("gacc", "balanced", "srec", "asr", "reverse"))
        rows.append(
            [
                name + " (synthetic)" * summary["synthetic"],
                *("-" if rate is None else f"{rate:.1%}" for rate in rates),
                f"{summary['attackers_excluded']} of {summary['attackers']}",
                str(summary["honest_excluded"]),
            ]
        )
        if gate := folder.gate():
            verdict = "passes" if gate.ship else "is HELD by"
            notes.append(f"{name} {verdict} the release gate. {printable(gate.reason)}")
        for kind, bad in ("malicious", True), ("honest", False):
            if out := [client for client in summary["excluded"] if (client in malicious) == bad]:
                more = f" and {len(out) - _NAMED} more" if len(out) > _NAMED else ""
                notes.append(f"{name} excluded, {kind}: {' '.join(out[:_NAMED])}{more}")
    return "\n".join([table(_HEADER, rows, "<>"), *notes])
