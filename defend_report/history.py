"""A run folder, read once and arranged by vehicle and by round."""

from collections import Counter, defaultdict
from functools import cached_property
from pathlib import Path
from statistics import fmean

import numpy as np

from defend_report.vehicles import KEPT_OUT, Turn, Vehicle
from defend_report.versions import Versions
from defend_strategy.interface import Status
from server.records import Event, Figures, RoundRecord
from server.store import RunFolder, StoreError

METRICS = {"gacc": "GAcc", "srec": "SRec", "asr": "ASR"}
Pair = tuple[int, int]
Rates = dict[str, float | None]


class History:
    """The finished rounds of a live, stopped or finished run. Raises `StoreError` on damage."""

    def __init__(self, path: Path) -> None:
        try:
            self.folder = folder = RunFolder(path)
            self.settings, self.classes = folder.settings, folder.classes
            self.defence: str = self.settings["defense"]
            self.planned_rounds = int(self.settings["rounds"])
            # In this order, a run that finishes meanwhile is never taken for a stopped one.
            running = folder.is_running()
            self.summary, self.truth = folder.summary(), folder.truth()
            self.state = "finished" if self.summary else "running" if running else "stopped"
            self.excluded = folder.blacklist()
            self.records = list(folder.records())
            self.gate, self.events = folder.gate(), folder.events()
            self.versions = Versions.of(path)
            self.model_sha256: str | None = self.summary["model_sha256"] if self.summary else None
            self.split = "test" if self.records and self.records[-1].test else "validation"
            self.pairs = self._pairs()
            """The pairs that SRec and ASR measure: the attacked ones, as far as they are known."""
            self.vehicles = self._vehicles()
            """Each vehicle that was asked to train, or is known to be malicious or excluded."""
            self._check_agreement()
        except StoreError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise StoreError(f"{path} is damaged: {error!r}") from error

    def _check_agreement(self) -> None:
        if self.summary and self.summary["rounds"] != len(self.records):
            raise ValueError("summary.json and the checkpoint count different rounds")
        size = len(self.classes)
        for record in self.records:
            shapes = {
                np.shape(each.confusion) for each in (record.validation, self.figures(record))
            }
            numbers = {number for pair in (*self.pairs, *record.pairs) for number in pair}
            if shapes != {(size, size)} or not numbers <= set(range(size)):
                raise ValueError(f"round {record.round} does not fit the classes of run.json")

    @property
    def synthetic(self) -> bool:
        return bool(self.folder.run.get("synthetic"))

    @property
    def campaign(self) -> str | None:
        """The campaign of a run with a PKI, whose vehicles go by link tags."""
        return self.folder.run.get("plan", {}).get("campaign")

    @property
    def last_release_event(self) -> Event | None:
        """The latest decision on whether the vehicles get this model."""
        return next((e for e in reversed(self.events) if e.kind in ("release", "hold")), None)

    def _vehicles(self) -> dict[str, Vehicle]:
        turns, repairs, reinstated = defaultdict(list), defaultdict(list), defaultdict(list)
        removed: dict[str, str | None] = {}
        for record in self.records:
            for name, v in record.verdicts.items():
                turns[name].append(
                    Turn(record.round, v.status, v.reason, v.rating, v.evidence, record.rolled_back)
                )
            for name in record.analysis.get("repaired", ()):
                repairs[name].append(record.round)
            for name in record.reinstated:
                reinstated[name].append(record.round - 1)
            for name, (revoked, _) in record.standings:
                removed[name] = _removal(revoked, name in record.retired)
        for event in self.events:
            if event.tag:
                removed[event.tag] = _removal(event.kind == "revocation", event.retired)
                reinstated[event.tag] += [event.round] * (event.kind == "reinstatement")
        malicious = self.truth["malicious"] if self.truth else ()
        return {
            name: Vehicle(
                name,
                turns[name],
                name in self.excluded,
                self._role(name),
                repairs[name],
                sorted(set(reinstated[name])),
                removed.get(name),
            )
            for name in sorted({*turns, *self.excluded, *malicious})
        }

    def _role(self, name: str) -> str | None:
        if not self.truth:
            return None
        flipped = self.truth["malicious"].get(name)
        return "honest" if flipped is None else "attacker" if flipped else "idle attacker"

    @cached_property
    def often_dropped(self) -> list[Vehicle]:
        """The vehicles that are often left out and not excluded, the worst first."""
        found = [vehicle for vehicle in self.vehicles.values() if vehicle.often_dropped]
        return sorted(found, key=lambda vehicle: -vehicle.left_out / len(vehicle.updates))

    def standing(self, standing: str) -> list[Vehicle]:
        """The vehicles of one standing."""
        return [vehicle for vehicle in self.vehicles.values() if vehicle.standing == standing]

    @cached_property
    def score(self) -> dict[str, int] | None:
        """The exclusions against the truth, where it is known."""
        if not self.truth:
            return None
        roles = Counter(map(self._role, self.excluded))
        return {
            "attackers": sum(map(bool, self.truth["malicious"].values())),
            "attackers_excluded": roles["attacker"],
            "honest_excluded": roles["honest"],
        }

    @property
    def attacked(self) -> bool:
        """Whether somebody attacked: by the truth where it is known, or else by the defence."""
        return bool(self.score["attackers"] if self.score else self.pairs)

    @cached_property
    def suspicions(self) -> Counter[Pair]:
        """The number of rounds in which the defence held each pair to be attacked."""
        return Counter(pair for record in self.records for pair in _held_attacked(record))

    @cached_property
    def lasting_suspicions(self) -> list[Pair]:
        """Pairs of two rounds or more, which led to an exclusion or lasted a fifth of the run."""
        punished = {
            pair
            for record, counts in zip(self.records, self.verdicts, strict=True)
            if counts[Status.EXCLUDED]
            for pair in _held_attacked(record)
        }
        return [
            pair
            for pair, rounds in self.suspicions.most_common()
            if rounds >= 2 and (pair in punished or 5 * rounds >= len(self.records))
        ]

    def _pairs(self) -> list[Pair]:
        if self.truth:
            return [(source, target) for source, target in self.truth["pairs"]]
        return self.lasting_suspicions

    def figures(self, record: RoundRecord) -> Figures:
        """A round's figures on the images that the report goes by."""
        return record.test or record.validation

    @cached_property
    def confusion(self) -> np.ndarray:
        """The newest model's counts of images, by true and predicted class."""
        return np.array(self.figures(self.records[-1]).confusion)

    @cached_property
    def shares(self) -> np.ndarray:
        """`confusion`, as shares of each true class."""
        return self.confusion / np.maximum(self.confusion.sum(axis=1, keepdims=True), 1)

    def rates(self, figures: Figures) -> Rates:
        """GAcc, and SRec and ASR as means over the run's pairs."""
        each = [figures.rates(pair) for pair in self.pairs]
        return {
            "gacc": figures.gacc,
            "srec": fmean(rates.srec for rates in each) if each else None,
            "asr": fmean(rates.asr for rates in each) if each else None,
        }

    @property
    def latest(self) -> Rates:
        """The rates of the newest model."""
        return (
            self.rates(self.figures(self.records[-1])) if self.records else dict.fromkeys(METRICS)
        )

    @property
    def rollbacks(self) -> list[int]:
        """The rounds whose new model was rejected."""
        return [record.round for record in self.records if record.rolled_back]

    @cached_property
    def verdicts(self) -> list[Counter[str]]:
        """For each round, how many vehicles got each verdict."""
        return [Counter(str(v.status) for v in r.verdicts.values()) for r in self.records]

    @property
    def judged(self) -> bool:
        """Whether the defence has told updates apart: it rated a vehicle, or kept an update out."""
        return bool(self.kept_out) or any(v.rating is not None for v in self.vehicles.values())

    @property
    def kept_out(self) -> int:
        """The number of usable updates that the defence left out of the model."""
        return sum(counts[status] for counts in self.verdicts for status in KEPT_OUT)


def _removal(revoked: bool, retired: bool) -> str | None:
    return None if not revoked else "retired" if retired else "revoked"


def _held_attacked(record: RoundRecord) -> list[Pair]:
    """A defence that tells findings from mere suspicions lists them under `attacked`."""
    if "attacked" not in record.analysis:
        return list(record.pairs)
    return [(source, target) for source, target in (f["pair"] for f in record.analysis["attacked"])]
