"""A run's outcome and a vehicle's record, in plain words."""

from collections import Counter
from collections.abc import Sequence

from defend_report.history import KEPT_OUT, STRIKES, History, Pair, Vehicle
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


def pair_names(run: History, pairs: Sequence[Pair]) -> str:
    return listing([f"{run.classes[source]} as {run.classes[target]}" for source, target in pairs])


def source_names(run: History) -> str:
    return listing(list(dict.fromkeys(run.classes[source] for source, _ in run.pairs)), 3)


def headline(run: History) -> str:
    """Who was excluded."""
    if not run.records:
        return "No round has finished yet."
    if not run.score:
        if not run.excluded:
            return f"{count(len(run.vehicles), 'vehicle')} took part, and none was excluded."
        return f"The defence excluded {len(run.excluded):,} of {len(run.vehicles):,} vehicles."
    attackers, caught, honest = run.score.values()
    wronged = count(honest, "honest vehicle")
    if not attackers:
        return f"Nobody attacked, {'yet' if honest else 'and'} the defence excluded {wronged}."
    if not run.excluded:
        return f"The fleet had {count(attackers, 'attacker')}, and nobody was excluded."
    share = f"{caught:,} of {count(attackers, 'attacker')}"
    return f"The defence excluded {share}, {'but also' if honest else 'and'} {wronged}."


def outcome(run: History) -> list[str]:
    """Paragraphs on the model, on what the defence did, and on how far to trust the figures."""
    parts = (_model(run), _defence(run), _caveats(run)) if run.records else (_caveats(run),)
    return [" ".join(sentences) for sentences in parts if sentences]


def _model(run: History) -> list[str]:
    figures, images = run.latest, sum(map(sum, run.records[-1][run.split]["confusion"]))
    sentences = [
        f"The {'final' if run.summary else 'latest'} model is right on {percent(figures['gacc'])} "
        f"of {images:,} {run.split} images."
    ]
    srec, asr = percent(figures["srec"]), percent(figures["asr"])
    if len(run.pairs) == 1:
        source, target = (run.classes[number] for number in run.pairs[0])
        aim = ", the attackers' aim" if run.score and run.score["attackers"] else ""
        sentences.append(
            f"It recognises {srec} of the images of {source}, and takes {asr} for {target}{aim}."
        )
    elif run.pairs:
        sentences.append(
            f"Over the relabellings of {pair_names(run, run.pairs)}, it recognises {srec} of the "
            f"first class and takes {asr} for the second."
        )
    return sentences


def _defence(run: History) -> list[str]:
    verdicts: Counter[str] = sum(run.verdicts, Counter())
    out = run.kept_out
    sentences = [
        f"The defence kept out {f'{out:,}' if out else 'none'} of "
        f"{count(out + verdicts[Status.ACCEPTED], 'update')}, and rolled back "
        f"{count(len(run.rollbacks), 'round')}."
    ]
    for pair, rounds in run.suspicions.most_common(1):
        sentences.append(
            f"It suspected that {run.classes[pair[0]]} was labelled as {run.classes[pair[1]]} in "
            f"{rounds:,} of {count(len(run.records), 'round')}."
        )
    findings = [record["analysis"].get("attacked") for record in run.records]
    if any(found is not None for found in findings):  # the defence tells a suspicion from a finding
        sure = [
            n for n, found in enumerate(findings, 1) if any(f.get("certain") for f in found or ())
        ]
        sentences.append(
            f"The evidence of an attack became conclusive in round {sure[0]}."
            if sure
            else "It found no conclusive evidence of an attack."
        )
    attackers = [vehicle for vehicle in run.vehicles.values() if vehicle.role == "attacker"]
    if sent := sum(len(vehicle.turns_with(Status.ACCEPTED, *KEPT_OUT)) for vehicle in attackers):
        accepted = sum(len(vehicle.turns_with(Status.ACCEPTED)) for vehicle in attackers)
        sentences.append(f"Attackers sent {count(sent, 'update')}, of which {accepted:,} got in.")
    if repaired := sum(bool(vehicle.repairs) for vehicle in run.vehicles.values()):
        sentences.append(f"It later took out earlier updates of {count(repaired, 'vehicle')}.")
    if idle := sum(run.role(name) == "idle attacker" for name in run.excluded):
        sentences.append(
            f"It also excluded {count(idle, 'malicious vehicle')} that had no label to change."
        )
    if unusable := verdicts[Status.INVALID] + verdicts[Status.MISSING]:
        sentences.append(f"Replies that were invalid or missing: {unusable:,}.")
    return sentences


def _caveats(run: History) -> list[str]:
    sentences = []
    if run.state != "finished":
        progress = f"{len(run.records):,} of {count(run.settings['rounds'], 'round')}"
        sentences.append(
            f"The run is going on, with {progress} done."
            if run.state == "running"
            else f"The run stopped after {progress}, and can be resumed."
        )
    if run.folder.run["synthetic"]:
        sentences.append("The images are synthetic.")
    if run.records and not run.truth:
        sentences.append(
            "In a real fleet nobody knows who attacks, so each exclusion is the defence's "
            "judgement. The figures are measured on the images that it also judges by, and may "
            "be optimistic."
        )
    if skipped := run.folder.run.get("skipped"):
        sentences.append(f"Loading the data skipped {count(len(skipped), 'file')}.")
    return sentences


def vehicle_story(vehicle: Vehicle) -> str:
    """What became of a vehicle, and why."""
    if not vehicle.turns:
        return "Has not been asked to train."
    strikes, exclusions = vehicle.turns_with(*STRIKES), vehicle.turns_with(Status.EXCLUDED)
    accepted = len(vehicle.turns_with(Status.ACCEPTED))
    sentences = [f"Accepted in {accepted:,} of its {count(len(vehicle.turns), 'round')}."]
    if strikes:
        rounds = listing([turn["round"] for turn in strikes])
        sentences.append(f"Struck in round{'s' * (len(strikes) > 1)} {rounds}.")
    if vehicle.repairs:
        sentences.append(f"Its earlier updates were taken out in round {vehicle.repairs[-1]}.")
    if exclusions:
        last = exclusions[-1]
        later = "" if vehicle.excluded else " Later reinstated."
        return " ".join(
            [f"Excluded in round {last['round']}: {last['reason']}.{later}", *sentences]
        )
    return " ".join(["Excluded." if vehicle.excluded else "Not excluded.", *sentences])
