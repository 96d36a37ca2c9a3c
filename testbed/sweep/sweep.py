"""A whole sweep, and its folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from defend_common.files import write_bytes, write_json
from road_task.errors import TaskError
from testbed.sweep import tables
from testbed.sweep.outdated import set_aside_outdated
from testbed.sweep.plan import Grid, read_plan, slug
from testbed.sweep.runner import run_all


def sweep(file: Path, out: Path, jobs: int | None = None) -> str:
    """Finish a sweep file's runs in `out`, and write tables and figures. Returns the tables."""
    grids = read_plan(file)
    if out.exists() and any(out.iterdir()) and not (out / "sweep.json").exists():
        raise TaskError(f"{out} is not empty and holds no sweep; choose a new folder")
    (folder := out / "runs").mkdir(parents=True, exist_ok=True)
    runs = {folder / name: run for g in grids for c in g.cells for name, run in c.runs.items()}
    if not (out / "sweep.json").exists():
        _write_tables(grids, out)  # marks the folder as a sweep's
    set_aside_outdated(runs, out)
    _write_tables(grids, out)
    failures = run_all(runs, jobs)

    results = _write_tables(grids, out)
    from testbed.sweep.figures import draw

    for number, (grid, table) in enumerate(zip(grids, results["grids"], strict=True), 1):
        for kind in grid.figures:
            draw(kind, table["rows"], folder, out / f"{number}-{slug(grid.name)}-{kind}.png")
    if failures:
        path, error = next(iter(failures.items()))
        raise TaskError(
            f"{len(failures)} of {len(runs)} runs failed and are not in the tables in {out}. "
            f"The first, {path.name}: {error}"
        )
    return tables.markdown(results)


def _write_tables(grids: Sequence[Grid], out: Path) -> dict[str, Any]:
    results = tables.results(grids, out / "runs")
    write_json(out / "sweep.json", results)
    write_bytes(out / "results.md", tables.markdown(results).encode())
    write_bytes(out / "results.csv", tables.spreadsheet(results).encode("utf-8-sig"))
    return results
