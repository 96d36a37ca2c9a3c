"""`defend export`: a run's model as one file."""

import argparse
import sys
from pathlib import Path

from defend_cli.text import printable, table
from defend_common.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run, finished or not")
    parser.add_argument(
        "--to", type=Path, required=True, metavar="FILE", help="a .onnx or .safetensors file"
    )
    parser.add_argument(
        "--int8",
        type=Path,
        metavar="IMAGES",
        help="write ONNX in 8 bits, fitted to and tested on these labelled images",
    )


def run(args: argparse.Namespace) -> None:
    from road_task.model_file import format_of
    from server.store import RunFolder

    format_of(args.to)
    folder = RunFolder(args.folder)
    own = [f"{name}.safetensors" for name in ("model", "backbone", "checkpoint", "release")]
    if args.to.name in own and (args.to.parent / "run.json").exists():
        raise InputError(f"{args.to} belongs to the run; choose another name or folder")
    if not folder.summary() and (done := folder.finished_rounds()):
        print(f"The run has not finished. This is its model after round {done}.")
    weights, frozen = folder.weights()

    from road_task.data.load import load_labelled
    from road_task.export import export, export_int8

    settings, classes = folder.training, folder.classes
    if args.int8:
        images = load_labelled(args.int8, settings.side, classes, folder.settings.get("task"))
        for problem in images.skipped:
            print(f"Skipped {printable(problem)}", file=sys.stderr)
        card, recalls = export_int8(settings, classes, weights, frozen, args.to, images.samples)
        rows = [[r.name, str(r.images), f"{r.float32:.1%}", f"{r.int8:.1%}"] for r in recalls]
        print(table(["class", "images", "recall in float32", "in int8"], rows, "<>"))
    else:
        card = export(settings, classes, weights, frozen, args.to)
    print(
        f"Wrote {args.to} ({args.to.stat().st_size / 2**20:.1f} MiB): {card.model}, "
        f"{card.side} px, classes {printable(', '.join(card.classes))}"
    )
