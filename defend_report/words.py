"""A run's outcome and a vehicle's record, in plain words."""

import time
from collections import Counter
from collections.abc import Sequence

from defend_report.history import History, Pair
from defend_report.vehicles import KEPT_OUT, STRIKES, Vehicle
from defend_strategy.interface import Status


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def count(number: int, noun: str) -> str:
    """`no rounds`, `1 round`, `1,200 rounds`."""
    return f"{f'{number:,}' if number else 'no'} {noun}{'s' * (number != 1)}"


def listing(items: Sequence[object], most: int = 12) -> str:
    """`a, b and c`, cut short after `most`."""
    rest = [f"{len(items) - most:,} more"] if len(items) > most else []
    *first, last = [*map(str, items[:most]), *rest]
    return f"{', '.join(first)} and {last}" if first else last


def moment(unix_time: float) -> str:
    """A time in UTC."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(unix_time))


def pair_name(run: History, pair: Pair) -> str:
    return f"{run.classes[pair[0]]} as {run.classes[pair[1]]}"


def misreading(run: History, pair: Pair) -> str:
    """`reads 9.0% of water as dry`."""
    return f"reads {percent(run.shares[pair])} of {pair_name(run, pair)}"


def exclusions(run: History) -> str:
    """How many were excluded."""
    if not run.score:
        if not run.excluded:
            return f"{count(len(run.vehicles), 'vehicle')} took part, and none is excluded."
        return f"{len(run.excluded):,} of {count(len(run.vehicles), 'vehicle')}."
    attackers, caught, honest = run.score.values()
    wronged = count(honest, "honest vehicle")
    if not run.excluded:
        return f"Nobody. The fleet had {count(attackers, 'attacker')}."
    if not attackers:
        return f"Nobody attacked, yet the defence excluded {wronged}."
    link = "but also" if honest else "and"
    return f"{caught:,} of {count(attackers, 'attacker')}, {link} {wronged}."


def defence_story(run: History) -> str:
    """What the defence did."""
    verdicts: Counter[str] = sum(run.verdicts, Counter())
    out, rollbacks = run.kept_out, count(len(run.rollbacks), "round")
    updates = count(out + verdicts[Status.ACCEPTED], "update")
    if run.defence == "fedavg":
        sentences = [f"None. Plain averaging (fedavg) took {updates} unchecked."]
    else:
        kept_out = f"{out:,}" if out else "none"
        sentences = [
            f"{run.defence} kept out {kept_out} of {updates}, and rolled back {rollbacks}."
        ]
    if lasting := [
        f"{pair_name(run, pair)} ({run.suspicions[pair]:,} of {count(len(run.records), 'round')})"
        for pair in run.lasting_suspicions
    ]:
        sentences.append(f"It suspected the relabelling of {listing(lasting, 4)}.")
    attackers = [vehicle for vehicle in run.vehicles.values() if vehicle.role == "attacker"]
    if sent := [turn for each in attackers for turn in each.turns_with(Status.ACCEPTED, *KEPT_OUT)]:
        got_in = sum(turn.got_in for turn in sent)
        sentences.append(
            f"Attackers sent {count(len(sent), 'update')}, of which {got_in:,} got in."
        )
    if repaired := sum(bool(vehicle.repairs) for vehicle in run.vehicles.values()):
        sentences.append(f"Earlier updates of {count(repaired, 'vehicle')} were taken out again.")
    if idle := sum(vehicle.role == "idle attacker" for vehicle in run.standing("excluded")):
        sentences.append(
            f"It also excluded {count(idle, 'malicious vehicle')} that had no label to change."
        )
    if unusable := verdicts[Status.INVALID] + verdicts[Status.MISSING]:
        sentences.append(f"Replies that were invalid or missing: {unusable:,}.")
    return " ".join(sentences)


def caveats(run: History) -> list[str]:
    """How far to trust the figures."""
    sentences = []
    if run.state == "stopped":
        sentences.append("The run can be resumed.")
    if run.synthetic:
        sentences.append("The images are synthetic.")
    if run.records and not run.truth:
        sentences.append("In a real fleet nobody knows who attacks: an exclusion is a judgement.")
    if run.records and run.split == "validation":
        sentences.append(
            "The figures come from the server's validation images, which the defence also uses, so "
            "they may be optimistic."
        )
    if skipped := run.folder.run.get("skipped"):
        sentences.append(f"Loading the data skipped {count(len(skipped), 'file')}.")
    return sentences


def lookup_command(run: History) -> str:
    """The command that shows the vehicle behind each link tag."""
    return f"defend pki list PKI_FOLDER --campaign {run.campaign}"


def vehicle_story(vehicle: Vehicle) -> str:
    """What became of a vehicle, and why."""
    exclusions, strikes = vehicle.turns_with(Status.EXCLUDED), vehicle.turns_with(*STRIKES)
    sentences = [f"Excluded in round {t.round}: {t.reason.rstrip('.')}." for t in exclusions]
    if vehicle.reinstated_after:
        sentences.append(f"Reinstated after round {listing(vehicle.reinstated_after)}.")
    elif exclusions and not vehicle.excluded:
        sentences.append("Later reinstated.")
    if not exclusions:
        sentences.insert(0, "Excluded." if vehicle.excluded else "Not excluded.")
    if vehicle.removed:
        sentences.append(f"The PKI has {vehicle.removed} it.")
    if not vehicle.turns:
        return " ".join([*sentences, "Has not been asked to train."])
    accepted = vehicle.turns_with(Status.ACCEPTED)
    undone = sum(turn.rolled_back for turn in accepted)
    sentences.append(
        f"Accepted in {len(accepted):,} of its {count(len(vehicle.turns), 'round')}"
        + (f", {undone:,} of them rolled back." if undone else ".")
    )
    if dropped := vehicle.turns_with(Status.DROPPED, Status.INVALID):
        sentences.append(f"Left out without a penalty in {count(len(dropped), 'round')}.")
        if vehicle.often_dropped:
            sentences.append(f"The last reason: {dropped[-1].reason.rstrip('.')}.")
    if strikes:
        rounds = listing([turn.round for turn in strikes])
        sentences.append(f"Struck in round{'s' * (len(strikes) > 1)} {rounds}.")
    if vehicle.repairs:
        sentences.append(f"Its earlier updates were taken out in round {vehicle.repairs[-1]}.")
    return " ".join(sentences)
