"""Several runs side by side: grouped by the settings that differ, with means over seeds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev
from typing import Any

from defend_common.setting_names import option_of
from defend_report.assessment import has_collapsed
from defend_report.history import METRICS, History, Rates
from road_task.data.settings import DataSettings
from server.settings import MAY_CHANGE

# Figures of runs that differ in these cannot be compared, so they get tables of their own.
_CASE = frozenset(
    {*DataSettings.model_fields, "flip", "model", "weights", "train", "image_size"}
    | {"partition", "night", "blur", "measured on"}
)
_IGNORED = MAY_CHANGE - {"rounds"} | {"seed", "calibrate"}
Values = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Result:
    """What a comparison keeps of a finished run."""

    name: str
    settings: dict[str, str]
    seed: int
    data_sha256: str | None
    model_sha256: str | None
    figures: Rates
    """GAcc, SRec, ASR, the mean and the lowest recall, and the counts of excluded vehicles."""
    curves: dict[str, list[float | None]]
    source_images: int
    """The images that ASR is measured on."""
    collapsed: bool

    @classmethod
    def of(cls, name: str, run: History) -> "Result":
        settings = {key: shown(value) for key, value in run.settings.items() if key not in _IGNORED}
        if run.synthetic:
            settings["data"] = "synthetic"
        # Calibration belongs to the defence. It is named where it is not that defence's default.
        calibrated = run.settings.get("calibrate")
        if calibrated is not None and calibrated != (run.defence == "defend"):
            settings["defense"] += " calibrated" if calibrated else " uncalibrated"
        images = run.confusion.sum(axis=1)
        recalls = run.shares.diagonal()[images > 0]
        rounds = [run.rates(run.figures(record)) for record in run.records]
        figures = {**run.latest, **(run.score or {}), "excluded": len(run.excluded)}
        return cls(
            name,
            settings | {"measured on": run.split},
            run.settings.get("seed", 0),
            run.folder.run.get("data_sha256"),
            run.model_sha256,
            figures | {"balanced": float(recalls.mean()), "lowest": float(recalls.min())},
            {key: [rates[key] for rates in rounds] for key in METRICS},
            int(sum(images[source] for source in {source for source, _ in run.pairs})),
            has_collapsed(run),
        )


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

    @property
    def clean(self) -> bool:
        """Whether it is known that nobody attacked."""
        return self.mean("attackers") == 0

    @property
    def collapsed(self) -> int:
        """How many of its models have collapsed."""
        return sum(result.collapsed for result in self.results)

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
        value if name == "defense" else f"{option_of(name)} {value}"
        for name, value in values
        if value
    )


def without_copies(results: Iterable[Result]) -> tuple[list[Result], dict[str, str]]:
    """The distinct runs, and the original of each copy.

    A run with the settings and seed of another but a different model is no copy, and no further
    seed either. It gets a row of its own.
    """
    distinct, copies = [], {}
    alike: dict[object, dict[str | None, str]] = defaultdict(dict)
    for result in sorted(results, key=lambda result: (len(result.name), result.name)):
        models = alike[frozenset(result.settings.items()), result.seed]
        if result.model_sha256 in models:
            copies[result.name] = models[result.model_sha256]
            continue
        models[result.model_sha256] = result.name
        repeat = {"repeat": str(len(models))} if len(models) > 1 else {}
        distinct.append(replace(result, settings=result.settings | repeat))
    return distinct, copies


def group(results: Sequence[Result]) -> dict[Values, list[Group]]:
    """The groups of each case, those without attackers last."""
    cases = {}
    names = [name for name in _differing(results) if name in _CASE]
    for case, members in _split(results, names).items():
        by_values = _split(members, _differing(members))
        groups = [Group(case, values, same) for values, same in by_values.items()]
        cases[case] = sorted(groups, key=lambda each: each.clean)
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
