"""`defend demo`"""

import argparse
import time
from pathlib import Path

from defend_cli.outcome import outcome_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, help="Folder for the runs. Default: runs/demo-TIME.")


def run(args: argparse.Namespace) -> None:
    from defend_report.page import write_report
    from testbed.demo import demo

    out = args.out or Path("runs", time.strftime("demo-%Y%m%d-%H%M%S"))
    runs = {folder.path.name: folder for folder in demo(out)}
    print("Synthetic road patches. Attackers relabel water as dry.\n")
    print(outcome_table(runs))
    write_report([out], page := out / "report.html")
    print(f"\nReport: {page.resolve()}")
