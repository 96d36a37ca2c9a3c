"""Whether to ship a run's model, and why.

The release gate only compares a model with the one before it. It passes a poisoned first model, and
it does not run in most simulations, so the model's own errors are judged here as well.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from defend_report.history import History, Pair
from defend_report.words import count, misreading, percent
from road_task.scores import Rate

ERROR_LIMIT = 0.2
"""A model should read less than this share of any class as any one other class."""
LEAST_SKILL = 0.25
"""A model has collapsed unless it covers this much of the way from guessing to perfection."""
_LATE_ROUNDS, _LATE_SHARE = 10, 0.1  # so late, attackers should send under a tenth of what gets in
Level = Literal["go", "check", "stop", "wait"]


@dataclass(frozen=True)
class Finding:
    """Something that speaks against a model."""

    level: Level
    summary: str
    """Ends a headline."""
    reason: str


@dataclass(frozen=True)
class Assessment:
    """The answer to "can I ship this?"."""

    level: Level
    headline: str
    reasons: list[str]


def assess(run: History) -> Assessment:
    """The release gate's verdict, or the report's own where that is worse or there is none."""
    if not run.records:
        return Assessment("wait", "No round has finished yet.", [])
    findings = _findings(run)
    reasons = [finding.reason for finding in findings]
    worst, release = findings[0] if findings else None, release_state(run)
    if not run.summary:
        done = f"{len(run.records):,} of {count(run.planned_rounds, 'round')}"
        verb = "is going on, with" if run.state == "running" else "has stopped, with"
        return Assessment("wait", f"Not finished: the run {verb} {done} done.", reasons)
    if release == "held":
        return Assessment("stop", "Do not ship: the release gate held this model.", reasons)
    if release == "rolled back":
        return Assessment("stop", "Do not ship: this release was rolled back.", reasons)
    shipped = release in ("shipped", "shipped by hand")
    if worst and worst.level == "stop":
        advice = "Shipped, but roll it back" if shipped else "Do not ship"
        return Assessment("stop", f"{advice}: {worst.summary}.", reasons)
    if run.gate and not run.gate.ship:
        return Assessment("check", "Shipped by hand, against the release gate.", reasons)
    if worst:
        advice = "Shipped, but check it" if shipped else "Check before you ship"
        return Assessment("check", f"{advice}: {worst.summary}.", reasons)
    lead = "Fit to ship, and shipped" if shipped else "Fit to ship"
    summary = "the attack did not get through" if run.attacked else "no sign of poisoning"
    return Assessment("go", f"{lead}: {summary}.", [_all_clear(run)])


def release_state(run: History) -> str | None:
    """`shipped`, `held`, `shipped by hand` or `rolled back`; `passed` where no vehicle gets it."""
    if (event := run.last_release_event) and event.how in ("hand", "rollback"):
        return "shipped by hand" if event.how == "hand" else "rolled back"
    if run.gate and not run.gate.ship:
        return "held"
    if run.campaign and run.summary:
        return "shipped"
    return "passed" if run.gate else None


def gate_story(run: History) -> str:
    """The release gate's verdict and its reason, and what an operator did after it."""
    if not run.gate:
        if not run.summary:
            return "It decides after the last round."
        return "None ran, so this model was compared with no earlier one."
    reason = run.gate.reason[:1].upper() + run.gate.reason[1:].rstrip(".")
    sentences = [f"{'Passed' if run.gate.ship else 'Held'}. {reason}."]
    if (event := run.last_release_event) and event.how in ("hand", "rollback"):
        why = f": {event.reason.rstrip('.')}" if event.reason else ""
        sentences.append(f"Later {release_state(run)}{why}.")
    return " ".join(sentences)


def is_unchecked(run: History) -> bool:
    """Whether every update went into the model unexamined."""
    return run.defence == "fedavg"


def has_collapsed(run: History) -> bool:
    """Whether the newest model is little better than one that always gives the same answer."""
    chance = 1 / np.count_nonzero(run.confusion.sum(axis=1))
    return bool(run.figures(run.records[-1]).balanced < chance + LEAST_SKILL * (1 - chance))


def mistakes(run: History) -> list[Pair]:
    """The newest model's five largest confusions, as (true, predicted) classes."""
    wrong = np.where(np.eye(len(run.classes), dtype=bool), 0, run.shares)
    order = np.argsort(-wrong, None, kind="stable")[:5].tolist()
    return [pair for pair in (divmod(at, len(wrong)) for at in order) if wrong[pair]]


def level_of(run: History, pair: Pair) -> Level:
    """How bad the newest model's reading of the first class as the second is."""
    source, target = pair
    rate = Rate(int(run.confusion[pair]), int(run.confusion[source].sum()))
    # Flipped labels push errors one way. Two classes that merely look alike are confused both ways.
    one_sided = run.shares[pair] >= 2 * run.shares[target, source]
    if pair in run.pairs and run.attacked:
        return "go" if run.shares[pair] < ERROR_LIMIT else "stop" if one_sided else "check"
    # Among many pairs, some exceed the limit by chance, so these must exceed it clearly.
    if rate.interval[0] < ERROR_LIMIT:
        return "go"
    return "stop" if one_sided and is_unchecked(run) and not run.truth else "check"


def _findings(run: History) -> list[Finding]:
    """The gravest first."""
    findings = [*_of_the_defence(run), *_of_the_model(run), *_of_the_attackers(run)]
    return sorted(findings, key=lambda finding: finding.level != "stop")


def _of_the_model(run: History) -> list[Finding]:
    findings = []
    for pair in dict.fromkeys([*run.pairs, *mistakes(run)[:1]]):
        if (level := level_of(run, pair)) != "go":
            summary = (
                "the model looks poisoned" if level == "stop" else "the model confuses classes"
            )
            reason = f"It {misreading(run, pair)}; the limit is {ERROR_LIMIT:.0%}."
            findings.append(Finding(level, summary, reason))
    if has_collapsed(run):
        balanced = percent(run.figures(run.records[-1]).balanced)
        reason = f"Its mean recall over the classes, {balanced}, is close to guessing."
        poisoned = run.attacked and any(level_of(run, pair) == "stop" for pair in run.pairs)
        at = len(findings) if poisoned else 0
        findings.insert(at, Finding("stop", "the model has not learnt", reason))
    return findings


def _of_the_defence(run: History) -> list[Finding]:
    if is_unchecked(run):
        reason = "No defence checked anything: every update went into the model as it came."
        return [Finding("check", "no defence looked at the updates", reason)]
    if not run.judged and run.defence != "oracle":
        reason = f"The defence, {run.defence}, rated no vehicle and kept no update out."
        return [Finding("check", "no vehicle was checked", reason)]
    return []


def _of_the_attackers(run: History) -> list[Finding]:
    """Where they are known. A last round can be lucky, and hide an attack that goes on."""
    late = [
        turn
        for vehicle in run.vehicles.values()
        for turn in vehicle.updates
        if vehicle.role == "attacker" and turn.round > len(run.records) - _LATE_ROUNDS
    ]
    sent = sum(len(record.verdicts) for record in run.records[-_LATE_ROUNDS:])
    if (got_in := sum(turn.got_in for turn in late)) > _LATE_SHARE * sent:
        reason = f"In the last rounds, {got_in:,} of the attackers' {len(late):,} updates got in."
        return [Finding("check", "attackers still get in", reason)]
    return []


def _all_clear(run: History) -> str:
    if run.attacked and run.pairs:
        worst = max(run.pairs, key=lambda pair: run.shares[pair])
        return f"The model {misreading(run, worst)}, under the limit of {ERROR_LIMIT:.0%}."
    if not (largest := mistakes(run)):
        return f"The model is right on every {run.split} image."
    return f"At its worst, the model {misreading(run, largest[0])}."
