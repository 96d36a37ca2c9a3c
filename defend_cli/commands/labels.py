"""`defend labels`: the images whose labels a model doubts."""

import argparse
import csv
import json
import os
import sys
from pathlib import Path

from defend_cli.text import printable, table
from defend_common.errors import InputError
from defend_common.logs import log

_COLUMNS = ("file", "label", "p_label", "predicted", "p_predicted")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model file or a run folder")
    parser.add_argument("data", type=Path, metavar="PATH", help="a folder, zip or CSV of images")
    parser.add_argument(
        "--below",
        type=float,
        default=0.1,
        metavar="P",
        help="doubt a label to which the model gives less probability; default: %(default)s",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--csv", action="store_true", help="print CSV")
    form.add_argument("--json", action="store_true", help="print a JSON list")


def run(args: argparse.Namespace) -> None:
    if not 0 < args.below <= 1:
        raise InputError(f"--below must be a probability above 0, such as 0.1, not {args.below:g}")
    from defend_cli.models import open_model_or_run
    from road_task.evaluation import answers_of
    from road_task.spreadsheet import as_text

    (answers,) = answers_of([open_model_or_run(args.model)], args.data, "all")
    images, likely, predicted = answers.images, answers.label_probabilities, answers.predicted
    rows = [
        (
            os.path.join(args.data if args.data.is_dir() else "", images.names[at]),
            images.classes[images.labels[at]],
            float(likely[at]),
            images.classes[predicted[at]],
            float(answers.probabilities[at].max()),
        )
        for at in answers.doubted(args.below)
    ]
    if args.json:
        print(json.dumps([dict(zip(_COLUMNS, row, strict=True)) for row in rows], indent=2))
    elif args.csv:
        cells = ([as_text(printable(c)) if isinstance(c, str) else c for c in row] for row in rows)
        csv.writer(sys.stdout, lineterminator="\n").writerows([_COLUMNS, *cells])
    elif rows:
        lines = [(a, f"{p:.1%}", b, f"{q:.1%}", file) for file, a, p, b, q in rows]
        print(table(["label", "", "model says", "", "file"], lines, "<><><"))
    log.info("The model doubts %d of %d labels. It can be wrong too.", len(rows), len(images))
