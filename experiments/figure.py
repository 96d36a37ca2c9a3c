"""The figure of docs/results.md: `python experiments/figure.py FILE.toml SWEEP_FOLDER`."""

import sys
from pathlib import Path

from matplotlib.figure import Figure
from summarise import HELD_OUT, groups, mean, read, where

SERIES = [
    ("An oracle that knows the liars", "oracle", False, {"color": "#b0b6bd", "marker": "s"}),
    ("The same, calibrated", "oracle", True, {"color": "#1b1f24", "marker": "|", "s": 220}),
    ("defend", "defend", True, {"color": "#1769b0", "marker": "o"}),
]


def main(file: str, out: str) -> None:
    runs = where(read(Path(file), Path(out)), attack="flip", malicious=0.3)
    runs = [run for run in runs if not run.case.startswith(HELD_OUT)]
    fleets = groups(runs, lambda run: run.fleet)
    figure = Figure((7, 3.4), layout="constrained")
    axes = figure.subplots()
    for label, defense, calibrated, style in SERIES:
        values = [mean(where(own, defense=defense), "asr", calibrated) for own in fleets.values()]
        axes.scatter(values, list(fleets), label=label, zorder=2, **style)
    axes.set(xlabel="Attack success rate (%), with 30% of the vehicles lying", xlim=(0, None))
    axes.invert_yaxis()
    axes.grid(axis="y", color="#e6e9ec")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(SERIES), frameon=False)
    figure.savefig(Path(__file__).parents[1] / "docs/results.png", dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
