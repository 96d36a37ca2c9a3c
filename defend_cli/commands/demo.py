"""`defend demo`"""

import argparse
import logging
import time
from pathlib import Path

from defend_cli.outcome import outcome_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, help="Folder for the runs. Default: runs/demo-TIME.")


def run(args: argparse.Namespace) -> None:
    from defend_common.progress import progress_bar
    from defend_report.page import write_report
    from testbed.demo import RUNS, demo

    out = args.out or Path("runs", time.strftime("demo-%Y%m%d-%H%M%S"))
    runs, rounds_log = {}, logging.getLogger("defend.rounds")
    rounds_log.disabled = True  # the entries of three runs would bury the result
    try:
        with progress_bar("Demo", len(RUNS), "run") as advance:
            for folder in demo(out):
                runs[folder.path.name] = folder
                advance(1)
    finally:
        rounds_log.disabled = False
    print("Synthetic road patches. Attackers relabel water as dry.\n")
    print(outcome_table(runs))
    write_report([out], page := out / "report.html")
    print(f"\nReport: {page.resolve()}")
