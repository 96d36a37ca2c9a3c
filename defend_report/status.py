"""How a live or finished run stands, for programs and for the terminal."""

import time
from statistics import median
from typing import Any

from defend_report import words
from defend_report.assessment import assess, gate_story, release_state
from defend_report.history import History
from defend_report.vehicles import STANDINGS
from server.progress import duration


def facts(run: History) -> dict[str, Any]:
    """The keys are documented in docs/reports.md."""
    last, answer = run.records[-1] if run.records else None, assess(run)
    return {
        "state": run.state,
        "defense": run.defence,
        "rounds": len(run.records),
        "planned_rounds": run.planned_rounds,
        "last_round_time": last and last.time,
        "seconds_left": _seconds_left(run),
        "split": run.split,
        **run.latest,
        "pairs": [[run.classes[number] for number in pair] for pair in run.pairs],
        "pair_asr": [float(run.shares[pair]) if last else None for pair in run.pairs],
        "suspected": [[run.classes[n] for n in pair] for pair in (last.pairs if last else ())],
        "last_verdicts": run.verdicts[-1] if last else {},
        "rollbacks": run.rollbacks,
        **{
            standing: [vehicle.name for vehicle in run.standing(standing)]
            for standing in STANDINGS[:-1]
        },
        "often_dropped": [vehicle.name for vehicle in run.often_dropped],
        "versions": run.versions.counts,
        "other_protocol": run.versions.refused,
        "gate": run.gate and run.gate.model_dump(mode="json"),
        "release": release_state(run),
        "assessment": vars(answer),
        **(run.score or {}),
    }


def rows(run: History) -> list[tuple[str, str]]:
    """Short facts, each with its label."""
    found = [("Rounds", f"{len(run.records)} of {run.planned_rounds}")]
    if (left := _seconds_left(run)) is not None:
        found.append(("Time left", f"about {duration(left)}"))
    if run.records:
        verdicts = ", ".join(f"{number} {status}" for status, number in run.verdicts[-1].items())
        age = duration(max(0, time.time() - run.records[-1].time))
        images = f"{run.confusion.sum():,} {run.split} images"
        found.append(("Last round", f"{age} ago: {verdicts}"))
        found.append(("Accuracy (GAcc)", f"{words.percent(run.latest['gacc'])} of {images}"))
        found += [("Attack success (ASR)", words.misreading(run, pair)) for pair in run.pairs]
    for standing in STANDINGS[:-1]:
        names = [vehicle.name for vehicle in run.standing(standing)]
        if names or standing == "excluded":
            found.append((standing.capitalize(), words.listing(names, 40) if names else "none"))
    if dropped := [
        f"{vehicle.name} ({vehicle.left_out} of {len(vehicle.updates)} updates)"
        for vehicle in run.often_dropped
    ]:
        found.append(("Often dropped", words.listing(dropped)))
    if server := run.versions.server:
        fleet = [f"{words.count(n, 'vehicle')} on {v}" for v, n in run.versions.counts.items()]
        found.append(("Versions", words.listing([f"the server on {server}", *fleet])))
    if refused := run.versions.refused:
        found.append(("Refused: other protocol", words.listing(refused)))
    return found


def paragraphs(run: History) -> list[str]:
    """Whether to ship, and what the gate and the defence did."""
    answer = assess(run)
    found = [" ".join([answer.headline, *answer.reasons]), f"Release gate: {gate_story(run)}"]
    if run.records:
        found.append(f"Defence: {words.defence_story(run)} Excluded: {words.exclusions(run)}")
    if run.campaign:
        found.append(f"The names behind the tags: {words.lookup_command(run)}")
    return list(filter(None, [*found, " ".join(words.caveats(run))]))


def _seconds_left(run: History) -> float | None:
    if not run.records or run.state != "running":
        return None
    pace = median(record.seconds for record in run.records[-10:])
    return pace * (run.planned_rounds - len(run.records))
