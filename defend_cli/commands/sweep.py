"""`defend sweep`"""

import argparse
from pathlib import Path

from defend_common.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="The sweep's TOML file.")
    parser.add_argument("--out", type=Path, help="The sweep's folder. Default: runs/FILE.")
    parser.add_argument(
        "--jobs", type=int, help="Runs at once. Default: one for each core, or one on a GPU."
    )


def run(args: argparse.Namespace) -> None:
    from testbed.sweep.sweep import sweep

    if args.jobs is not None and args.jobs < 1:
        raise InputError("--jobs must be at least 1")
    out = args.out or Path("runs", args.file.stem)
    print(sweep(args.file, out, args.jobs))
    print(f"Tables and figures: {out}")
