"""One self-contained HTML page for a run, a comparison of runs or a sweep."""

import base64
import hashlib
import json
import os
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from defend_report import comparison, words
from defend_report.history import METRICS, History
from defend_report.payload import case_payload, pack, run_payload
from server.files import write_bytes
from server.store import StoreError

DETAILED_UP_TO = 8
"""A page for more runs than this has only their comparison."""
MATRIX_CLASSES = 32
_SCRIPTS = ("charts.js", "rounds.js", "vehicles.js", "comparison.js", "page.js")


def write_report(paths: Sequence[Path], to: Path) -> None:
    """Write the page for the runs at or under `paths`."""
    runs = find_runs(paths)
    detailed, results, unfinished = {}, [], {}
    for name, path in runs.items():
        run = History(path)
        if len(runs) <= DETAILED_UP_TO:
            detailed[name] = run
        if run.summary:
            results.append(comparison.Result.of(name, run))
        else:
            unfinished[name] = run.state
    cases = comparison.group(results) if len(runs) > 1 else {}
    payload = {
        "runs": list(map(run_payload, detailed.values())),
        "cases": list(map(case_payload, cases.values())),
    }
    script, style = "\n".join(map(_asset, _SCRIPTS)), _asset("report.css")
    page = _template().render(
        title=words.listing([path.resolve().name for path in paths], 4),
        total=len(runs),
        runs=detailed,
        unfinished=unfinished,
        cases=cases,
        case_names=_case_names(paths, runs),
        conclusions=comparison.conclusions([g for groups in cases.values() for g in groups]),
        payload=pack(payload),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=style,
    )
    to.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(to, page.encode(errors="backslashreplace"))


def find_runs(paths: Sequence[Path]) -> dict[str, Path]:
    """The run folders at or under `paths`, each under the part of its path that is its own."""
    found: list[Path] = []
    for path in paths:
        before = len(found)
        for folder, children, names in os.walk(path):
            children[:] = [] if "run.json" in names else sorted(children)
            found += [Path(folder).resolve()] * ("run.json" in names)
        if len(found) == before:
            what = "holds no run" if path.is_dir() else "is not a folder"
            raise StoreError(f"{path} {what}; give the --out folder of a run, or one above it")
    common = os.path.commonpath([path.parent for path in found])
    return {str(path.relative_to(common)): path for path in found}


def _case_names(paths: Sequence[Path], runs: dict[str, Path]) -> dict[str, str]:
    """The name that a sweep's file gave to the case of each run, or nothing."""
    sweeps = [json.loads(f.read_bytes()) for path in paths if (f := path / "sweep.json").is_file()]
    rows = [row for sweep in sweeps for grid in sweep["grids"] for row in grid["rows"]]
    by_folder = {folder: row["labels"].get("case", "") for row in rows for folder in row["runs"]}
    return {name: by_folder.get(path.name, "") for name, path in runs.items()}


def _confusion(run: History) -> dict[str, Any]:
    """The newest confusion matrix. Of many classes, it keeps the measured and the weakest."""
    counts = np.array(run.records[-1][run.split]["confusion"])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    measured = [number for pair in run.pairs for number in pair]
    ranked = dict.fromkeys([*measured, *np.argsort(shares.diagonal(), kind="stable").tolist()])
    wrong = np.where(np.eye(len(shares), dtype=bool), 0, shares)
    worst = (divmod(at, len(wrong)) for at in np.argsort(-wrong, None, kind="stable")[:5].tolist())
    return {
        "counts": counts,
        "shares": shares,
        "shown": sorted(list(ranked)[:MATRIX_CLASSES]),
        "mistakes": [pair for pair in worst if wrong[pair]],
    }


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("defend_report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": words.percent,
        "shown": comparison.shown,
        "describe": comparison.describe,
    }
    environment.globals |= {"words": words, "metrics": METRICS, "confusion": _confusion}
    return environment.get_template("page.html")


def _asset(name: str) -> str:
    return (files("defend_report") / "assets" / name).read_text("utf-8")
