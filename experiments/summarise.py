"""The tables of docs/results.md: `python experiments/summarise.py FILE.toml SWEEP_FOLDER`.

It reads the runs that are finished, and lists each miss of the aims.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from server.store import RunFolder
from testbed.sweep.plan import read_plan

MANY_FLIPS = 10
HELD_OUT = "fashion"


class Run(NamedTuple):
    case: str
    attack: str
    malicious: float
    defense: str
    seed: int
    full: bool
    summary: dict[str, Any]
    caught: list[bool]
    """For each attacker that flips many labels, whether it was excluded."""

    @property
    def fleet(self) -> str:
        return self.case.rpartition("-")[2]


def read(file: Path, out: Path) -> list[Run]:
    cells = (cell for grid in read_plan(file) for cell in grid.cells)
    planned = {n: (cell.labels["case"], s) for cell in cells for n, s in cell.runs.items()}
    runs = []
    for name, (case, s) in planned.items():
        if (out / "runs" / name / "summary.json").exists():
            folder = RunFolder(out / "runs" / name)
            summary, flips = folder.summary(), folder.truth()["malicious"]
            caught = [c in summary["excluded"] for c, n in flips.items() if n >= MANY_FLIPS]
            settings = s.attack, s.malicious, s.defense, s.seed, s.train == "full"
            runs.append(Run(case, *settings, summary, caught))
    return runs


def where(runs: list[Run], **values: Any) -> list[Run]:
    return [run for run in runs if all(getattr(run, k) == v for k, v in values.items())]


def groups(runs: list[Run], key: Callable[[Run], Any]) -> dict[Any, list[Run]]:
    found = defaultdict(list)
    for run in runs:
        found[key(run)].append(run)
    return found


def mean(runs: list[Run], figure: str, calibrated: bool = True) -> float:
    summaries = (run.summary if calibrated else run.summary["uncalibrated"] for run in runs)
    return 100 * fmean(summary[figure] for summary in summaries)


def cell(runs: list[Run], calibrated: bool = True) -> str:
    figures = ("balanced", "asr", "reverse") if runs else ()
    return " / ".join(f"{mean(runs, figure, calibrated):.1f}" for figure in figures)


def excluded(runs: list[Run]) -> str:
    caught = [each for run in runs for each in run.caught]
    return f"{fmean(caught):.0%}" if caught else ""


def honest(runs: list[Run]) -> int:
    return sum(run.summary["honest_excluded"] for run in runs)


def table(header: list[str], rows: Iterator[list[Any]]) -> None:
    for row in header, ["---"] * len(header), *rows:
        print("|", " | ".join(map(str, row)), "|")
    print()


def fleet_row(name: str, runs: list[Run]) -> list[Any]:
    ours, limit = (where(runs, defense=d, malicious=0.3) for d in ("defend", "oracle"))
    clean = (where(runs, defense=d, malicious=0) for d in ("defend", "fedavg"))
    return [
        name,
        " / ".join(f"{mean(each, 'balanced'):.1f}" for each in clean if each),
        cell(ours),
        cell(limit),
        f"{mean(limit, 'asr', False):.1f}" if limit else "",
        excluded(ours),
        honest(ours),
    ]


def share_row(share: float, runs: list[Run]) -> list[Any]:
    ours, limit = (where(runs, defense=name) for name in ("defend", "oracle"))
    return [f"{share:.0%}", cell(ours), cell(limit), excluded(ours), honest(ours)]


def misses(runs: list[Run]) -> Iterator[list[Any]]:
    for (case, share), same in groups(runs, lambda run: (run.case, run.malicious)).items():
        ours = where(same, defense="defend")
        if not ours or not (limit := where(same, defense="oracle" if share else "fedavg")):
            continue
        more_asr, less_balanced = (3, 2) if ours[0].full else (2, 1)
        found = []
        if (gap := mean(limit, "balanced") - mean(ours, "balanced")) > less_balanced:
            found.append(f"balanced {gap:.1f} lower")
        if share and (gap := mean(ours, "asr") - mean(limit, "asr")) > more_asr:
            found.append(f"ASR {gap:.1f} higher")
        ratio = mean(ours, "asr") / max(mean(limit, "asr", False), 1e-9)
        if share and case.endswith(("drives", "rare")) and ratio > 0.5:
            found.append(f"ASR {ratio:.2f} of the plain oracle's")
        caught = [each for run in ours for each in run.caught]
        if caught and fmean(caught) < (0.9 if case.endswith("pool") else 0.75):
            found.append(f"{excluded(ours)} excluded")
        if found:
            yield [case, f"{share:.0%}", "; ".join(found)]


def main(file: str, out: str) -> None:
    every = read(Path(file), Path(out))
    flips = [run for run in every if run.attack == "flip" and run.seed < 3]
    header = ["No attacker", "`defend`", "The limit", "Plain oracle's ASR", "Excluded", "Honest"]
    for held_out in False, True:
        runs = [run for run in flips if run.case.startswith(HELD_OUT) == held_out]
        fleets = groups(runs, lambda run: run.case if run.full else run.fleet)
        table(["Fleet", *header], (fleet_row(*each) for each in fleets.items()))
    varied = {run.case for run in flips if run.malicious not in (0, 0.3)}
    shares = groups([r for r in flips if r.case in varied and r.malicious], lambda r: r.malicious)
    table(
        ["Malicious", "`defend`", "The limit", "Excluded", "Honest"],
        (share_row(*each) for each in sorted(shares.items())),
    )
    table(["Case", "Malicious", "Miss"], misses(flips))

    for case, runs in groups(where(flips, malicious=0.3), lambda run: run.case).items():
        if len(defences := groups(runs, lambda run: run.defense)) > 2:
            table(
                [case, "As trained", "Calibrated", "Excluded", "Honest"],
                ([d, cell(r, False), cell(r), excluded(r), honest(r)] for d, r in defences.items()),
            )
    attacks = groups([run for run in every if run.attack != "flip"], lambda run: run.attack)
    names = ["fedavg", "lfighter", "fltrust", "defend", "oracle"]

    def both(runs: list[Run]) -> str:
        return f"{mean(runs, 'asr', False):.1f}, {mean(runs, 'asr'):.1f}" if runs else ""

    def attack_row(attack: str, runs: list[Run]) -> list[Any]:
        ours = where(runs, defense="defend")
        return [
            attack,
            *(both(where(runs, defense=n)) for n in names),
            excluded(ours),
            honest(ours),
        ]

    table(["Attack", *names, "Excluded", "Honest"], (attack_row(*a) for a in attacks.items()))
    for attacked, runs in groups(where(every, defense="defend"), lambda r: r.malicious > 0).items():
        wrong = [(r.case, r.malicious, r.attack, r.seed, honest([r])) for r in runs if honest([r])]
        total = sum(len(run.summary["excluded"]) for run in runs)
        print(f"{honest(runs)} of {total} excluded clients were honest")
        print(f"{len(wrong)} of {len(runs)} runs ({attacked=}) excluded honest clients: {wrong}")


if __name__ == "__main__":
    main(*sys.argv[1:])
