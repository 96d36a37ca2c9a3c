"""`defend status`: how a live or finished run stands."""

import argparse
import json
from pathlib import Path

from defend_cli.text import paragraph, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run folder")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    from defend_report import status
    from defend_report.history import History

    history = History(args.folder)
    if args.json:
        print(json.dumps(status.facts(history), indent=2))
        return
    rows = table(("State", history.state), status.rows(history))
    print(rows, *map(paragraph, status.paragraphs(history)), sep="\n\n")
