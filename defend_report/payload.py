"""The numbers that the page's script draws."""

import base64
import gzip
import json
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from defend_report import words
from defend_report.comparison import Group, describe
from defend_report.history import METRICS, History, Vehicle

_STANDINGS = ("excluded", "reinstated", "struck", "clear")


def pack(payload: object) -> str:
    """Gzipped JSON in base64, which is small and holds nothing that HTML would interpret."""
    text = json.dumps(payload, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), 5, mtime=0)).decode()


def _brief(value: Any) -> Any:
    """Four digits are all that the page shows, and JSON has no word for infinity."""
    if isinstance(value, float):
        return float(f"{value:.4g}") if math.isfinite(value) else str(value)
    if isinstance(value, dict):
        return {key: _brief(each) for key, each in value.items()}
    return list(map(_brief, value)) if isinstance(value, list) else value


def run_payload(run: History) -> dict[str, Any]:
    """A run's curves, rounds and vehicles. Those in the worst standing come first."""
    splits = dict.fromkeys([run.split, "validation"])
    vehicles = sorted(run.vehicles.values(), key=lambda v: _STANDINGS.index(v.standing))
    return {
        "classes": run.classes,
        "curves": {split: _brief(run.curves(split)) for split in splits},
        "rounds": [
            {
                "verdicts": verdicts,
                "pairs": record["pairs"],
                "rolledBack": record["rolled_back"],
                "analysis": _brief(record["analysis"]),
            }
            for record, verdicts in zip(run.records, run.verdicts, strict=True)
        ],
        "vehicles": list(map(_vehicle, vehicles)),
    }


def _vehicle(vehicle: Vehicle) -> dict[str, Any]:
    return {
        "name": vehicle.name,
        "role": vehicle.role,
        "standing": vehicle.standing,
        "rating": vehicle.rating,
        "story": words.vehicle_story(vehicle),
        "turns": [
            [t["round"], t["status"], t["rating"], t["reason"], _brief(t["evidence"])]
            for t in vehicle.turns
        ],
    }


def case_payload(groups: Sequence[Group]) -> dict[str, Any]:
    """The mean curves of a case's groups, and their final figures by the share of attackers."""
    lines = defaultdict(list)
    for each in groups:
        if share := each.setting("malicious"):
            label = describe(each.without("malicious"))
            lines[label or each.setting("defense")].append(
                {"share": float(share), **{key: each.mean(key) for key in METRICS}}
            )
    by_share = {label: points for label, points in lines.items() if len(points) > 2}
    # Of many rows, the page first draws four under the attack that most defences faced.
    faced = Counter(each.without("defense") for each in groups)
    first = max(groups, key=lambda g: (bool(g.mean("attackers")), faced[g.without("defense")]))
    rivals = [each.values for each in groups if each.without("defense") == first.without("defense")]
    rows = [
        {"curves": each.curves(), "drawn": len(groups) <= 6 or each.values in rivals[:4]}
        for each in groups
    ]
    return _brief({"groups": rows, "byShare": list(map(list, by_share.items()))})
