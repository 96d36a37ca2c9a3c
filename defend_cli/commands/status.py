"""`defend status`: how a live or finished run stands."""

import argparse
import json
import time
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from defend_cli.text import paragraph, table

if TYPE_CHECKING:
    from defend_report.history import History


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run folder")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    from defend_report.history import History

    history = History(args.folder)
    facts = _facts(history)
    print(json.dumps(facts, indent=2) if args.json else _text(history, facts))


def _facts(run: "History") -> dict[str, Any]:
    last, left = run.records[-1] if run.records else {}, run.settings["rounds"] - len(run.records)
    pace = median(record["seconds"] for record in run.records[-10:]) if last else None
    return {
        "state": run.state,
        "defense": run.settings["defense"],
        "rounds": len(run.records),
        "planned_rounds": run.settings["rounds"],
        "last_round_time": last.get("time"),
        "seconds_left": pace * left if pace is not None and run.state == "running" else None,
        "split": run.split,
        **run.latest,
        "pairs": [[run.classes[number] for number in pair] for pair in run.pairs],
        "suspected": [[run.classes[number] for number in pair] for pair in last.get("pairs", ())],
        "last_verdicts": run.verdicts[-1] if last else {},
        "rollbacks": run.rollbacks,
        "excluded": sorted(run.excluded),
        "struck": [name for name, each in run.vehicles.items() if each.standing == "struck"],
        **(run.score or {}),
    }


def _text(run: "History", facts: dict[str, Any]) -> str:
    from defend_report import words
    from defend_report.history import METRICS
    from server.progress import duration

    rows = [("Rounds", f"{facts['rounds']} of {facts['planned_rounds']}")]
    if facts["seconds_left"] is not None:
        rows.append(("Time left", f"about {duration(facts['seconds_left'])}"))
    if run.records:
        verdicts = ", ".join(f"{n} {status}" for status, n in facts["last_verdicts"].items())
        age = duration(max(0, time.time() - facts["last_round_time"]))
        rows.append(("Last round", f"{age} ago: {verdicts}"))
        rows += [(label, words.percent(facts[key])) for key, label in METRICS.items()]
    for key in "excluded", "struck":
        rows.append((key.capitalize(), words.listing(facts[key]) if facts[key] else "none"))
    paragraphs = map(paragraph, [words.headline(run), *words.outcome(run)])
    return "\n\n".join([table(("State", run.state), rows), *paragraphs])
