"""`defend explain`: why one vehicle was accepted, struck or excluded."""

import argparse
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from defend_cli.text import paragraph, table
from defend_common.errors import InputError

if TYPE_CHECKING:
    from defend_report.vehicles import Turn, Vehicle


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run folder")
    parser.add_argument("vehicle", metavar="VEHICLE", help="its name in the run, or the start")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    from defend_report.history import History
    from defend_report.words import vehicle_story

    vehicle = _find(args.vehicle, History(args.folder).vehicles)
    if args.json:
        facts = {
            "vehicle": vehicle.name,
            "standing": vehicle.standing,
            "excluded": vehicle.excluded,
            "rating": vehicle.rating,
            "role": vehicle.role,
            "often_dropped": vehicle.often_dropped,
            "explanation": vehicle_story(vehicle),
            "turns": [vars(turn) | {"evidence": _finite(turn.evidence)} for turn in vehicle.turns],
        }
        print(json.dumps(facts, indent=2))
        return
    known = f" ({vehicle.role}, which the defence is not told)" if vehicle.role else ""
    print(paragraph(f"Vehicle {vehicle.name}{known}"), paragraph(vehicle_story(vehicle)), sep="\n")
    if vehicle.turns:
        header = ["round", "verdict", "rating", "reason and evidence"]
        print("\n" + table(header, map(_row, vehicle.turns), "><><"))


def _find(wanted: str, vehicles: Mapping[str, "Vehicle"]) -> "Vehicle":
    from defend_common.spelling import did_you_mean
    from defend_report.words import listing

    names = [wanted] if wanted in vehicles else [n for n in vehicles if n.startswith(wanted)]
    if len(names) > 1:
        raise InputError(f"{wanted!r} could be any of {listing(list(map(repr, names)), 5)}")
    if not names:
        raise InputError(
            f"no vehicle {wanted!r} took part in this run{did_you_mean(wanted, vehicles)}"
        )
    return vehicles[names[0]]


def _finite(evidence: Mapping[str, float]) -> dict[str, float | None]:
    return {name: value if math.isfinite(value) else None for name, value in evidence.items()}


def _row(turn: "Turn") -> list[object]:
    # x and y only place the update in the report's plot.
    figures = [f"{k} {v:.4g}" for k, v in turn.evidence.items() if k not in ("x", "y")]
    rating = "-" if turn.rating is None else f"{turn.rating:.2f}"
    evidence = f" [{', '.join(figures)}]" if figures else ""
    undone = ", rolled back" if turn.rolled_back and turn.status == "accepted" else ""
    return [turn.round, turn.status + undone, rating, turn.reason + evidence]
