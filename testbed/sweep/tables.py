"""A sweep's means and spreads over seeds, as JSON, Markdown and CSV."""

import csv
import io
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from defend_common.setting_names import option_of
from road_task.spreadsheet import as_text
from server.store import RunFolder
from testbed.sweep.plan import Cell, Grid

FORMAT = 1
CLEAR_ATTACK = 10
"""An attacker that changes fewer labels than this is hard to tell from an honest client."""
COLUMNS = {
    "gacc": "GAcc %",
    "balanced": "Balanced %",
    "srec": "SRec %",
    "asr": "ASR %",
    "reverse": "Reverse %",
    "attackers": "Attackers",
    "attackers_excluded": "Excluded",
    "clear_excluded": f"Of those with {CLEAR_ATTACK}+ flips %",
    "honest_excluded": "Honest excluded",
}


def results(grids: Sequence[Grid], runs: Path) -> dict[str, Any]:
    """The content of sweep.json. Runs that are not finished are left out."""
    tables = [{"name": g.name, "rows": [_row(cell, runs) for cell in g.cells]} for g in grids]
    return {"format": FORMAT, "grids": tables}


def markdown(sweep: dict[str, Any]) -> str:
    """A table for each grid. A figure is the mean ± the standard deviation over the seeds."""
    lines = []
    for grid in sweep["grids"]:
        header = [*map(option_of, grid["rows"][0]["labels"]), "Runs", *COLUMNS.values()]
        rows = [
            [
                *map(_plain_markdown, row["labels"].values()),
                f"{len(row['runs'])}{' (synthetic)' * row['synthetic']}",
                *(_shown(row[key], title) for key, title in COLUMNS.items()),
            ]
            for row in grid["rows"]
        ]
        lines += [f"## {_plain_markdown(grid['name'])}", ""]
        lines += [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
        lines.append("")
    return "\n".join(lines)


def spreadsheet(sweep: dict[str, Any]) -> str:
    """One CSV table for all grids, with rates as fractions."""
    rows = [(grid["name"], row) for grid in sweep["grids"] for row in grid["rows"]]
    axes = list(dict.fromkeys(axis for _, row in rows for axis in row["labels"]))
    figures = [(key, part) for key in COLUMNS for part in ("mean", "sd")]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["grid", *axes, "runs", "synthetic", *map("_".join, figures)])
    for name, row in rows:
        labels = [name, *(row["labels"].get(axis, "") for axis in axes)]
        values = [row[key] and row[key][part] for key, part in figures]
        writer.writerow([*map(as_text, labels), len(row["runs"]), row["synthetic"], *values])
    return text.getvalue()


def _row(cell: Cell, runs: Path) -> dict[str, Any]:
    names = [name for name in cell.runs if (runs / name / "summary.json").exists()]
    outcomes = [_outcome(RunFolder(runs / name)) for name in names]
    row = {"labels": cell.labels, "runs": names, "synthetic": any(o["synthetic"] for o in outcomes)}
    known = {key: [o[key] for o in outcomes if o.get(key) is not None] for key in COLUMNS}
    return row | {key: _spread(values) for key, values in known.items()}


def _outcome(folder: RunFolder) -> dict[str, Any]:
    summary, malicious = folder.summary() or {}, (folder.truth() or {})["malicious"]
    clear = {name for name, flipped in malicious.items() if flipped >= CLEAR_ATTACK}
    share = len(clear & set(summary["excluded"])) / len(clear) if clear else None
    return summary | {"clear_excluded": share}


def _spread(values: list[float]) -> dict[str, float | None] | None:
    if not values:
        return None
    deviation = statistics.stdev(values) if len(values) > 1 else None
    return {"mean": statistics.fmean(values), "sd": deviation, "max": max(values)}


def _shown(spread: dict[str, float] | None, title: str) -> str:
    if spread is None:
        return ""
    scale = 100 if title.endswith("%") else 1
    return f"{scale * spread['mean']:.1f}" + (
        f" ± {scale * sd:.1f}" if (sd := spread["sd"]) else ""
    )


def _plain_markdown(value: object) -> str:
    return re.sub(r"([\\`*\[\]<>|&!#])", r"\\\1", " ".join(str(value).split()))
