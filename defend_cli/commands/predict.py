"""`defend predict`: classify images with an exported model."""

import argparse
import csv
import json
import sys
from pathlib import Path

from defend_cli.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file from `defend export`")
    parser.add_argument(
        "images", type=Path, nargs="+", metavar="IMAGE_OR_FOLDER", help="or zip archives"
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--csv", action="store_true", help="print CSV, with every probability")
    form.add_argument("--json", action="store_true", help="print a line of JSON for each image")


def run(args: argparse.Namespace) -> int:
    from client.signature import check_signature
    from road_task.model_file import open_model
    from road_task.predict import Prediction, predict
    from road_task.spreadsheet import as_text

    if campaign := check_signature(args.model):
        print(f"Signed by the server of campaign {printable(campaign)}", file=sys.stderr)
    card, forward = open_model(args.model)
    results = predict(forward, card.side, args.images)
    writer, skipped = csv.writer(sys.stdout, lineterminator="\n"), 0
    width = max(len(printable(name)) for name in card.classes)
    if args.csv:
        writer.writerow(["file", "class", *(f"p({printable(name)})" for name in card.classes)])
    for result in results:
        if not isinstance(result, Prediction):
            print(f"Skipped {printable(result)}", file=sys.stderr)
            skipped += 1
            continue
        best, shares = card.classes[result.probabilities.argmax()], result.probabilities.tolist()
        if args.csv:
            names = (as_text(printable(name)) for name in (result.file, best))
            writer.writerow([*names, *(f"{share:.6f}" for share in shares)])
        elif args.json:
            by_class = dict(zip(card.classes, shares, strict=True))
            print(json.dumps({"file": result.file, "class": best, "probabilities": by_class}))
        else:
            print(f"{printable(best):{width}}  {max(shares):6.1%}  {printable(result.file)}")
    if skipped:
        print(f"Unreadable images: {skipped}", file=sys.stderr)
    return 1 if skipped else 0
