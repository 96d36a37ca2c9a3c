"""What a comparison of runs shows, in words. Defences are ranked only where they met as equals."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import sqrt
from statistics import fmean, stdev

from defend_report.comparison import Group, Result
from defend_report.words import count, listing, percent

MEAN_RECALL_GAP, LOWEST_RECALL_GAP = 0.1, 0.3
"""A defence that trails the best by more than either has damaged the model, whatever its ASR."""
Trial = dict[str, Result]
"""Each defence's run on one seed of one attack on the same images."""


def conclusions(groups: Sequence[Group]) -> list[str]:
    """A headline, and the sentences under it."""
    if not groups:
        return ["No run has finished yet."]
    attacked = [each for each in groups if each.mean("attackers") and each.samples("asr")]
    clean = [each for each in groups if each.clean]
    sentences = _ranking(attacked) or _without_ranking(groups, attacked)
    free = [each for each in clean if each.setting("defense") == "fedavg"]
    if len({each.case for each in groups}) == 1 and len(free) == 1 and free[0].samples("asr"):
        sentences.append(
            f"With no attacker and no defence, ASR is {percent(free[0].mean('asr'))} and GAcc "
            f"{percent(free[0].mean('gacc'))}."
        )
    sentences += _harm(attacked, "under attack") + _harm(clean, "without attackers")
    if any(each.setting("data") == "synthetic" for each in groups):
        some = any(each.setting("data") != "synthetic" for each in groups)
        sentences.append(f"The images{' of some runs' * some} are synthetic.")
    return sentences


def _without_ranking(groups: Sequence[Group], attacked: Sequence[Group]) -> list[str]:
    values = [value for each in groups for value in each.samples("gacc")]
    sentences = [
        f"Over {count(len(values), 'run')}, accuracy ranges from {percent(min(values))} to "
        f"{percent(max(values))}."
    ]
    if len({each.setting("defense") for each in attacked} - {"oracle"}) > 1:
        sentences.append("No defences are ranked: no two share a seed, an attack and the images.")
    return sentences


def _harm(groups: Sequence[Group], when: str) -> list[str]:
    wronged: dict[str, list[float]] = defaultdict(list)
    for each in groups:
        wronged[each.setting("defense")] += each.samples("honest_excluded")
    if harm := [f"{fmean(n):.1f} with {name}" for name, n in wronged.items() if any(n)]:
        return [f"Honest vehicles excluded in a run {when}, on average: {listing(harm)}."]
    return [f"No run {when} excluded an honest vehicle."] if groups else []


def _ranking(attacked: Sequence[Group]) -> list[str]:
    """Rank by ASR the largest set of defences that share trials, over those trials alone."""
    trials: dict[object, Trial] = defaultdict(dict)
    for each in attacked:
        for result in each.results:
            key = each.case, each.without("defense"), result.seed, result.data_sha256
            trials[key][each.setting("defense")] = result
    fields = Counter(frozenset(filter(_competes, trial)) for trial in trials.values())
    field = max(fields, key=lambda names: (len(names), fields[names]), default=frozenset())
    if len(field) < 2:
        return []
    shared = [trial for trial in trials.values() if field <= trial.keys()]
    sentences = _order(sorted(field), shared)
    if all("oracle" in trial for trial in shared):
        oracle = percent(_mean(shared, "oracle", "asr"))
        sentences.append(f"The oracle, which is told who attacks, has ASR {oracle}.")
    sentences.append(
        f"These are means over the {len(shared)} runs of each that share seed, attack and images."
        if len(shared) > 1
        else "This is one seed, so the spread between seeds is unknown."
    )
    if absent := sorted(set(filter(_competes, (g.setting("defense") for g in attacked))) - field):
        sentences.append(f"Not ranked, for lack of the same seeds and attack: {listing(absent)}.")
    return sentences


def _competes(defence: str) -> bool:
    return defence.partition(" ")[0] != "oracle"


def _order(field: Sequence[str], trials: Sequence[Trial]) -> list[str]:
    asr, gacc = ({name: _mean(trials, name, key) for name in field} for key in ("asr", "gacc"))
    sound = [name for name in field if not _damaged(name, field, trials)]
    if not sound:
        return ["No defence gave a usable model, so none is ranked."]
    # A damaged model may come last for its ASR, but never ahead of a sound one.
    unranked = [n for n in field if n not in sound and asr[n] <= max(map(asr.__getitem__, sound))]
    best, *others = sorted(set(field) - set(unranked), key=lambda name: (asr[name], name))
    sentences = [
        f"Only {best} kept a usable model; the attack's success rate is {percent(asr[best])}."
    ]
    if others:
        rival = "fedavg" if "fedavg" in others else others[-1]
        noise = ", which is within the noise" if _within_noise(best, rival, trials) else ""
        sentences = [
            f"The attack's success rate is {percent(asr[best])} with {best}, and "
            f"{percent(asr[rival])} with {rival}{noise}.",
            f"Accuracy under attack is {percent(gacc[best])} with {best}, and "
            f"{percent(gacc[rival])} with {rival}.",
        ]
    if len(others) > 1:
        ranked = ", ".join(f"{name} {percent(asr[name])}" for name in (best, *others))
        sentences.append(f"From the lowest ASR to the highest: {ranked}.")
        if close := [name for name in others if _within_noise(best, name, trials)]:
            sentences.append(f"The lead of {best} over {listing(close)} is within the noise.")
    return sentences + [
        f"{name} is not ranked: its model is damaged (accuracy {percent(gacc[name])}, weakest "
        f"class {percent(_mean(trials, name, 'lowest'))}), so its ASR means nothing."
        for name in unranked
    ]


def _damaged(name: str, field: Sequence[str], trials: Sequence[Trial]) -> bool:
    return any(trial[name].collapsed for trial in trials) or any(
        _mean(trials, name, key) < max(_mean(trials, other, key) for other in field) - gap
        for key, gap in (("balanced", MEAN_RECALL_GAP), ("lowest", LOWEST_RECALL_GAP))
    )


def _within_noise(first: str, second: str, trials: Sequence[Trial]) -> bool:
    """Whether two ASRs differ by under two standard errors: of the seeds, or of the test images."""
    gaps = [_mean([trial], second, "asr") - _mean([trial], first, "asr") for trial in trials]
    of_seeds = stdev(gaps) / sqrt(len(gaps)) if len(gaps) > 1 else 0
    # Seeds may share their test images, so more seeds do not count as more images.
    images = max(1.0, fmean(trial[first].source_images for trial in trials))
    rates = [_mean(trials, name, "asr") for name in (first, second)]
    of_images = sqrt(sum(rate * (1 - rate) for rate in rates) / images)
    return abs(fmean(gaps)) <= 2 * max(of_seeds, of_images)


def _mean(trials: Sequence[Trial], defence: str, key: str) -> float:
    return fmean(trial[defence].figures[key] or 0 for trial in trials)
