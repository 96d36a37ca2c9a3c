"""`defend data inspect`: what a data set holds."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from defend_cli.text import printable, table

OPENED = 5000
NAMED = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    inspect = actions.add_parser("inspect", help="show the classes, splits and unusable files")
    inspect.add_argument("path", type=Path, help="a folder, a zip archive or a CSV of labels")
    inspect.add_argument(
        "--task",
        choices=("friction", "material", "unevenness"),
        help="merge RSCD's classes into this task's",
    )
    inspect.add_argument(
        "--classes", action="append", default=[], help="use only these, separated by commas"
    )
    inspect.add_argument(
        "--all", action="store_true", help=f"open every image, not a sample of {OPENED}"
    )
    inspect.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    from defend_strategy import defences, plugins
    from defend_strategy.interface import Defence
    from road_task.data.settings import DataSettings
    from road_task.data.survey import survey

    settings = DataSettings.model_validate({"task": args.task, "classes": ",".join(args.classes)})
    least = plugins.find("defend", defences, Defence).least_validation
    found = survey(args.path, settings, None if args.all else OPENED, least)
    if args.json:
        print(json.dumps(asdict(found), indent=2))
        return
    splits = list(next(iter(found.counts.values())))
    rows = [[name, *counts.values()] for name, counts in found.counts.items()]
    totals = [sum(counts[split] for counts in found.counts.values()) for split in splits]
    print(table(["class", *splits], [*rows, ["(all)", *totals]], "<>"), end="\n\n")
    sample = "" if found.opened == found.found else " (--all opens the rest)"
    print(f"Found {found.found} images in {len(rows)} classes, and opened {found.opened}{sample}.")
    if found.tasks:
        print(f"Tasks: {', '.join(found.tasks)}.")
    if found.duplicates:
        print(f"Copies of another image: {found.duplicates}.")
    _name_some("Skipped", found.skipped)
    _name_some("Images without a row in the CSV", found.unlisted)
    for warning in found.warnings:
        print(f"Warning: training would refuse this data. {printable(warning)}")


def _name_some(title: str, files: list[str]) -> None:
    if files:
        print(f"{title}: {len(files)}.")
    for file in files[:NAMED]:
        print(f"  {printable(file)}")
    if len(files) > NAMED:
        print("  ... --json names them all.")
