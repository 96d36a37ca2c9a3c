"""One self-contained HTML page for a run, a comparison of runs or a sweep."""

import base64
import hashlib
import json
import os
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np

from defend_common.errors import input_problem
from defend_common.files import write_bytes
from defend_common.setting_names import option_of
from defend_report import assessment, comparison, ranking, words
from defend_report.evidence import glossary
from defend_report.history import METRICS, History
from defend_report.links import Links
from defend_report.payload import case_payload, pack, run_payload
from server.store import StoreError

DETAILED_UP_TO = 8
"""A page for more runs than this has only their comparison."""
MATRIX_CLASSES = 32
_SCRIPTS = ("charts.js", "pager.js", "rounds.js", "vehicles.js", "comparison.js", "page.js")


def write_report(paths: Sequence[Path], to: Path) -> dict[str, str]:
    """Write the page for the runs at or under `paths`.

    Returns what is wrong with each damaged run, which the page names and leaves out.
    """
    runs = find_runs(paths)
    detailed, finished, unfinished, damaged = {}, [], [], {}
    for name, path in runs.items():
        try:
            run = History(path)
        except (StoreError, OSError) as error:
            damaged[name] = input_problem(error) or str(error)
            continue
        if len(runs) <= DETAILED_UP_TO:
            detailed[name] = run
        if run.summary:
            finished.append(comparison.Result.of(name, run))
        else:
            unfinished.append(name)
    if len(damaged) == len(runs):
        raise StoreError(next(iter(damaged.values())))
    results, copies = comparison.without_copies(finished)
    cases = comparison.group(results) if len(runs) > 1 else {}
    links = {name: Links(run, name if len(runs) > 1 else None) for name, run in detailed.items()}
    payload = {
        "runs": [run_payload(run, links[name]) for name, run in detailed.items()],
        "cases": list(map(case_payload, cases.values())),
    }
    script, style = "\n".join(map(_asset, _SCRIPTS)), _asset("report.css")
    page = _template().render(
        title=words.listing([path.resolve().name for path in paths], 4),
        total=len(runs),
        runs=detailed,
        links=links,
        unfinished=unfinished,
        damaged=damaged,
        copies=copies,
        cases=cases,
        case_names=_case_names(paths, runs),
        conclusions=ranking.conclusions([g for groups in cases.values() for g in groups]),
        payload=pack(payload),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=style,
    )
    to.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(to, page.encode(errors="backslashreplace"))
    return damaged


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


def _matrix_classes(run: History) -> list[int]:
    """The classes in the confusion matrix. Of many, these are the measured and the weakest."""
    measured = [number for pair in run.pairs for number in pair]
    ranked = dict.fromkeys([*measured, *np.argsort(run.shares.diagonal(), kind="stable").tolist()])
    return sorted(list(ranked)[:MATRIX_CLASSES])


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
        "option": option_of,
        "shown": comparison.shown,
        "describe": comparison.describe,
    }
    environment.globals |= {
        "words": words,
        "assessment": assessment,
        "metrics": METRICS,
        "glossary": glossary,
        "matrix_classes": _matrix_classes,
    }
    return environment.get_template("page.html")


def _asset(name: str) -> str:
    return (files("defend_report") / "assets" / name).read_text("utf-8")
