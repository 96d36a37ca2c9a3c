"""Runs rows of the benchmark, each in a process of its own, and writes their results."""

import argparse
import json
import multiprocessing
import os
import platform
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.measure import Unmeasured, measure_row
from road_task.learner import cores

HERE = Path(__file__).parent
ROWS = {
    "recipe-pavements": "recipe:pavements",
    "recipe-drives": "recipe:drives",
    "aggregation": "aggregation:against_flower",
    "upload": "upload:against_float32",
    "analysis": "defence:analysis",
    "overhead": "defence:overhead",
    "training": "training:local",
    "gpu": "training:gpu",
    "int8": "exported_models:int8",
    "exports": "exported_models:sizes",
    "simulation-tiny": "simulation:tiny",
    "simulation-resnet": "simulation:resnet",
    "deployed-tiny": "deployed:tiny",
    "deployed-resnet": "deployed:resnet",
    "gateway": "deployed:gateway",
    "pseudonyms": "deployed:pseudonyms",
    "clients": "scale:clients",
    "sweep": "scale:sweep",
    "ray-cluster": "ray_cluster:two_nodes",
    "index": "sizes:index",
    "commands": "sizes:commands",
}


def store(path: Path, row: str, entries: list[dict[str, Any]]) -> None:
    """Replace one row's entries, and keep those of the others."""
    old = json.loads(path.read_text()) if path.exists() else []
    kept = [entry for entry in old if entry["row"] != row]
    path.write_text(json.dumps(kept + entries, indent=2) + "\n")


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: {', '.join(ROWS)}")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the harness")
    parser.add_argument(
        "--data",
        type=Path,
        default=HERE.parents[1] / "shared/data",
        help="has rscd, rscd-drives and pavements",
    )
    parser.add_argument("--out", type=Path, help="default: benchmarks/results[-quick].json")
    args = parser.parse_args()
    if unknown := [row for row in args.rows if row not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; choose from {', '.join(ROWS)}")
    out = args.out or HERE / ("results-quick.json" if args.quick else "results.json")
    failed, context = False, multiprocessing.get_context("spawn")
    for row in args.rows or ROWS:
        load, started = os.getloadavg()[0], time.monotonic()
        print(f"{row} (load {load:.1f} on {cores()} cores)", flush=True)
        try:
            with ProcessPoolExecutor(1, context) as pool:
                results = pool.submit(measure_row, ROWS[row], args.quick, args.data).result()
        except Unmeasured as reason:
            print(f"  not measured: {reason}")
            continue
        except Exception:  # the other rows are still worth having
            traceback.print_exc()
            store(out, row, [])
            failed = True
            continue
        failed |= not all(result.agrees for result in results)
        facts = {"row": row, "load": round(load, 1), "cores": cores(), "cpu": platform.machine()}
        facts["seconds"] = round(time.monotonic() - started)
        store(out, row, [asdict(result) | facts for result in results])
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
