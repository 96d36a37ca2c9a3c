"""The numbers that the page's script draws."""

import base64
import gzip
import json
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from defend_report import words
from defend_report.comparison import Group, describe
from defend_report.history import METRICS, History
from defend_report.links import Links
from defend_report.vehicles import STANDINGS, Vehicle
from server.records import Figures

_MOST_PAIR_CHARTS = 5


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


def run_payload(run: History, links: Links) -> dict[str, Any]:
    """A run's curves, rounds and vehicles. Those in the worst standing come first."""
    splits = {run.split: list(map(run.figures, run.records))}
    splits["validation"] = [record.validation for record in run.records]
    vehicles = sorted(
        run.vehicles.values(), key=lambda v: (STANDINGS.index(v.standing), not v.often_dropped)
    )
    curves = {split: _curves(run, rounds) for split, rounds in splits.items()}
    return {
        "classes": run.classes,
        "metrics": {title: title for title in curves[run.split]},
        "curves": _brief(curves),
        "rounds": [
            {
                "time": words.moment(record.time),
                "verdicts": verdicts,
                "pairs": record.pairs,
                "rolledBack": record.rolled_back,
                "analysis": _brief(record.analysis),
            }
            for record, verdicts in zip(run.records, run.verdicts, strict=True)
        ],
        "vehicles": [_vehicle(vehicle, links) for vehicle in vehicles],
    }


def _curves(run: History, rounds: Sequence[Figures]) -> dict[str, list[float]]:
    """Each chart's values by round, under its title."""
    curves = {"Accuracy (GAcc)": [figures.gacc for figures in rounds]}
    for pair in run.pairs[:_MOST_PAIR_CHARTS]:
        rates = [figures.rates(pair) for figures in rounds]
        if len(run.pairs) == 1:
            curves[f"Recall of {run.classes[pair[0]]} (SRec)"] = [each.srec for each in rates]
        curves[f"Reads {words.pair_name(run, pair)} (ASR)"] = [each.asr for each in rates]
    if not run.pairs:
        curves["Mean recall of the classes"] = [figures.balanced for figures in rounds]
    return curves


def _vehicle(vehicle: Vehicle, links: Links) -> dict[str, Any]:
    return {
        "name": vehicle.name,
        "short": links.short(vehicle.name),
        "link": links.to(vehicle.name),
        "role": vehicle.role,
        "standing": vehicle.standing,
        "oftenDropped": vehicle.often_dropped,
        "rating": vehicle.rating,
        "story": words.vehicle_story(vehicle),
        "turns": [
            [t.round, t.status, t.rating, t.reason, _brief(dict(t.evidence))] for t in vehicle.turns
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
    by_share = {
        label: sorted(points, key=itemgetter("share"))
        for label, points in lines.items()
        if len(points) > 2
    }
    # Of many rows, the page first draws four under the attack that most defences faced.
    faced = Counter(each.without("defense") for each in groups)
    first = max(groups, key=lambda g: (bool(g.mean("attackers")), faced[g.without("defense")]))
    rivals = [each.values for each in groups if each.without("defense") == first.without("defense")]
    rows = [
        {"curves": each.curves(), "drawn": len(groups) <= 6 or each.values in rivals[:4]}
        for each in groups
    ]
    return _brief({"groups": rows, "byShare": list(map(list, by_share.items()))})
