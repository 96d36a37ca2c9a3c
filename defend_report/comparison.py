"""Several runs side by side: grouped by the settings that differ, with means over seeds."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from defend_report.history import METRICS, Figures, History
from defend_report.words import count, listing, percent
from road_task.data.settings import DataSettings
from server.settings import MAY_CHANGE

# Figures of runs that differ in these cannot be compared, so they get tables of their own.
_CASE = frozenset({*DataSettings.model_fields, "flip", "model", "weights", "train", "image_size"})
_IGNORED = MAY_CHANGE - {"rounds"} | {"seed"}
Values = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Result:
    """What a comparison keeps of a finished run."""

    name: str
    settings: dict[str, str]
    figures: Figures
    """GAcc, SRec, ASR, and the counts of excluded vehicles."""
    curves: dict[str, list[float | None]]

    @classmethod
    def of(cls, name: str, run: History) -> "Result":
        settings = {key: shown(value) for key, value in run.settings.items() if key not in _IGNORED}
        if run.folder.run["synthetic"]:
            settings["data"] = "synthetic"
        figures = {**run.latest, **(run.score or {}), "excluded": len(run.excluded)}
        return cls(name, settings | {"measured on": run.split}, figures, run.curves())


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seed."""

    case: Values
    values: Values
    """The other settings that tell it from the groups of its case."""
    results: list[Result]

    @property
    def label(self) -> str:
        return describe(self.values) or self.setting("defense")

    def without(self, name: str) -> Values:
        return tuple(item for item in self.values if item[0] != name)

    def setting(self, name: str) -> str:
        return self.results[0].settings.get(name, "")

    def samples(self, key: str) -> list[float]:
        return [value for result in self.results if (value := result.figures.get(key)) is not None]

    def mean(self, key: str) -> float | None:
        return _mean(self.samples(key))

    def spread(self, key: str) -> float | None:
        """The sample standard deviation over seeds."""
        return stdev(samples) if len(samples := self.samples(key)) > 1 else None

    def curves(self) -> dict[str, list[float | None]]:
        return {
            key: list(map(_mean, zip(*(r.curves[key] for r in self.results), strict=True)))
            for key in METRICS
        }


def shown(value: Any) -> str:
    """A setting as it would be typed."""
    if isinstance(value, list):
        return ",".join(map(str, value))
    return "" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)


def describe(values: Values) -> str:
    return ", ".join(
        value if name == "defense" else f"{name.replace('_', '-')} {value}"
        for name, value in values
        if value
    )


def group(results: Sequence[Result]) -> dict[Values, list[Group]]:
    """The groups of each case."""
    cases = {}
    names = [name for name in _differing(results) if name in _CASE or name == "measured on"]
    for case, members in _split(results, names).items():
        by_values = _split(members, _differing(members))
        cases[case] = [Group(case, values, same) for values, same in by_values.items()]
    return cases


def _differing(results: Sequence[Result]) -> list[str]:
    names = dict.fromkeys(["defense", *(name for result in results for name in result.settings)])
    return [n for n in names if len({result.settings.get(n, "") for result in results}) > 1]


def _split(results: Sequence[Result], names: Sequence[str]) -> dict[Values, list[Result]]:
    parts = defaultdict(list)
    for result in results:
        parts[tuple((name, result.settings.get(name, "")) for name in names)].append(result)
    # Rows that face the same conditions stand together, with the defence changing fastest.
    return dict(sorted(parts.items(), key=lambda part: [_order(*v) for v in reversed(part[0])]))


def _order(name: str, value: str) -> tuple[float, str]:
    if value.replace(".", "", 1).isdecimal():
        return float(value), ""
    return -1 if name == "defense" and value in ("fedavg", "oracle") else 0, value


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def conclusions(groups: Sequence[Group]) -> list[str]:
    """A headline, and the sentences under it."""
    if not groups:
        return ["No run has finished yet."]
    accuracies = [value for each in groups for value in each.samples("gacc")]
    overall = f"GAcc ranges from {percent(min(accuracies))} to {percent(max(accuracies))}."
    sentences = _ranking(groups) or [f"Over {count(len(accuracies), 'run')}, {overall}"]
    free = [g for g in groups if g.mean("attackers") == 0 and g.setting("defense") == "fedavg"]
    if len({each.case for each in groups}) == 1 and len(free) == 1 and free[0].samples("asr"):
        sentences.append(
            f"With no attacker and no defence, ASR is {percent(free[0].mean('asr'))} and GAcc "
            f"{percent(free[0].mean('gacc'))}."
        )
    wronged: dict[str, list[float]] = defaultdict(list)
    for each in groups:
        wronged[each.setting("defense")] += each.samples("honest_excluded")
    if harm := [f"{fmean(n):.1f} with {name}" for name, n in wronged.items() if any(n)]:
        sentences.append(f"Honest vehicles excluded in a run, on average: {listing(harm)}.")
    elif any(wronged.values()):
        sentences.append("No run excluded an honest vehicle.")
    if any(each.setting("data") == "synthetic" for each in groups):
        some = any(each.setting("data") != "synthetic" for each in groups)
        sentences.append(f"The images{' of some runs' * some} are synthetic.")
    return sentences


def _ranking(groups: Sequence[Group]) -> list[str]:
    """Rank defences by ASR, over attacks that each of them faced."""
    attacks: dict[Values, dict[str, Group]] = defaultdict(dict)
    for each in groups:
        if each.mean("attackers") and each.samples("asr"):
            attacks[each.case + each.without("defense")][each.setting("defense")] = each
    fields = Counter(frozenset(faced) - {"oracle"} for faced in attacks.values())
    field = max(fields, key=lambda names: (len(names), fields[names]), default=frozenset())
    if len(field) < 2:
        return []
    shared = [faced for faced in attacks.values() if field <= faced.keys()]

    def mean(name: str, key: str) -> float:
        return fmean(faced[name].mean(key) or 0 for faced in shared)

    best, *others = sorted(field, key=lambda name: (mean(name, "asr"), name))
    rival = "fedavg" if "fedavg" in others else others[-1]
    sentences = [
        f"The attack's success rate is {percent(mean(best, 'asr'))} with {best}, and "
        f"{percent(mean(rival, 'asr'))} with {rival}.",
        f"GAcc under attack is {percent(mean(best, 'gacc'))} with {best}, and "
        f"{percent(mean(rival, 'gacc'))} with {rival}.",
    ]
    if len(others) > 1:
        ranked = [f"{name} {percent(mean(name, 'asr'))}" for name in (best, *others)]
        sentences.append(f"From the lowest ASR to the highest: {', '.join(ranked)}.")
    if all("oracle" in faced for faced in shared):
        sentences.append(
            f"The oracle, which is told who attacks, has ASR {percent(mean('oracle', 'asr'))}."
        )
    if len(shared) > 1:
        sentences.append(f"These are means over the {len(shared)} settings that each one faced.")
    return sentences
