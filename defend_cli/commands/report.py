"""`defend report`: one HTML page for a run, a comparison or a sweep."""

import argparse
from pathlib import Path

from defend_common.errors import InputError
from defend_common.logs import log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", type=Path, nargs="+", metavar="DIR", help="a run, or a folder with runs under it"
    )
    parser.add_argument(
        "--to",
        type=Path,
        metavar="FILE",
        help="the page; default: DIR/report.html, or ./report.html for several folders",
    )


def run(args: argparse.Namespace) -> None:
    from defend_report.page import write_report

    to = args.to or (args.folders[0] if len(args.folders) == 1 else Path()) / "report.html"
    if to.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{to} must end in .html")
    for name, problem in write_report(args.folders, to).items():
        log.warning("Left out %s: %s", name, problem)
    print(to.resolve())
