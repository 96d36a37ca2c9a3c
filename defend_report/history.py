"""A run folder, read once and arranged by vehicle and by round."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from defend_strategy.interface import Status
from defend_strategy.validation import srec_asr
from server.store import RunFolder, StoreError

METRICS = {"gacc": "GAcc", "srec": "SRec", "asr": "ASR"}
STRIKES = (Status.STRUCK, Status.EXCLUDED)
KEPT_OUT = (Status.DROPPED, *STRIKES)
Pair = tuple[int, int]
Figures = dict[str, float | None]


@dataclass(frozen=True)
class Vehicle:
    """All that a run recorded of one vehicle."""

    name: str
    turns: list[dict[str, Any]]
    """Its verdicts, each with the number of its `round`."""
    excluded: bool
    role: str | None
    """`attacker`, `idle attacker` (malicious, with no label to change) or `honest`, if known."""
    repairs: list[int]
    """The rounds in which its earlier updates were taken out of the model."""

    @property
    def rating(self) -> float | None:
        """The rating after its last rated turn."""
        return next((t["rating"] for t in reversed(self.turns) if t["rating"] is not None), None)

    def turns_with(self, *statuses: Status) -> list[dict[str, Any]]:
        return [turn for turn in self.turns if turn["status"] in statuses]

    @property
    def standing(self) -> str:
        """`excluded`, `reinstated`, `struck` or `clear`."""
        if self.excluded:
            return "excluded"
        if self.turns_with(Status.EXCLUDED):
            return "reinstated"
        return "struck" if self.turns_with(Status.STRUCK) else "clear"


class History:
    """The finished rounds of a live, stopped or finished run."""

    def __init__(self, path: Path) -> None:
        self.folder = folder = RunFolder(path)
        self.settings, self.classes = folder.settings, folder.classes
        # In this order, a run that finishes meanwhile is never taken for a stopped one.
        running = folder.is_running()
        self.summary, self.truth = folder.summary(), folder.truth()
        self.state = "finished" if self.summary else "running" if running else "stopped"
        try:
            done, self.excluded = self._progress()
            self.records = [folder.round(number) for number in range(1, done + 1)]
            self.split = "test" if self.records and "test" in self.records[-1] else "validation"
        except (KeyError, TypeError) as error:
            raise StoreError(f"{path} is damaged: {error!r}") from error

    def _progress(self) -> tuple[int, frozenset[str]]:
        if self.summary:
            return self.summary["rounds"], frozenset(self.summary["excluded"])
        if checkpoint := self.folder.checkpoint():
            return checkpoint.round, frozenset(checkpoint.defence.values["ratings"]["blacklist"])
        return 0, frozenset()

    @cached_property
    def vehicles(self) -> dict[str, Vehicle]:
        """Each vehicle that was asked to train, or is known to be malicious or excluded."""
        turns, repairs = defaultdict(list), defaultdict(list)
        for record in self.records:
            for name, verdict in record["verdicts"].items():
                turns[name].append({"round": record["round"], **verdict})
            for name in record["analysis"].get("repaired", ()):
                repairs[name].append(record["round"])
        names = sorted({*turns, *self.excluded, *(self.truth["malicious"] if self.truth else ())})
        return {
            n: Vehicle(n, turns[n], n in self.excluded, self.role(n), repairs[n]) for n in names
        }

    def role(self, name: str) -> str | None:
        """What a simulated run knows of a vehicle."""
        if not self.truth:
            return None
        flipped = self.truth["malicious"].get(name)
        return "honest" if flipped is None else "attacker" if flipped else "idle attacker"

    @cached_property
    def score(self) -> dict[str, int] | None:
        """The exclusions against the truth, where it is known."""
        if not self.truth:
            return None
        roles = Counter(map(self.role, self.excluded))
        return {
            "attackers": sum(map(bool, self.truth["malicious"].values())),
            "attackers_excluded": roles["attacker"],
            "honest_excluded": roles["honest"],
        }

    @cached_property
    def suspicions(self) -> Counter[Pair]:
        """The number of rounds in which each pair was suspected."""
        return Counter((s, t) for record in self.records for s, t in record["pairs"])

    @cached_property
    def pairs(self) -> list[Pair]:
        """The pairs that SRec and ASR measure: the attacked ones, or the most suspected one."""
        if self.truth:
            return [(source, target) for source, target in self.truth["pairs"]]
        return [pair for pair, _ in self.suspicions.most_common(1)]

    def figures(self, record: dict[str, Any], split: str | None = None) -> Figures:
        """GAcc, SRec and ASR after a round, of the same pairs in every round."""
        measured = record[split or self.split]
        matrix = np.array(measured["confusion"])
        rates = np.array([srec_asr(matrix, pair) for pair in self.pairs], float)
        srec, asr = rates.mean(axis=0).tolist() if self.pairs else (None, None)
        return {"gacc": measured["gacc"], "srec": srec, "asr": asr}

    @property
    def latest(self) -> Figures:
        """The figures of the newest model."""
        return self.figures(self.records[-1]) if self.records else dict.fromkeys(METRICS)

    def curves(self, split: str | None = None) -> dict[str, list[float | None]]:
        """Each figure by round."""
        rounds = [self.figures(record, split) for record in self.records]
        return {key: [figures[key] for figures in rounds] for key in METRICS}

    @property
    def rollbacks(self) -> list[int]:
        """The rounds whose new model was rejected."""
        return [record["round"] for record in self.records if record["rolled_back"]]

    @cached_property
    def verdicts(self) -> list[Counter[str]]:
        """For each round, how many vehicles got each verdict."""
        return [Counter(v["status"] for v in r["verdicts"].values()) for r in self.records]

    @property
    def kept_out(self) -> int:
        """The number of usable updates that the defence left out of the model."""
        return sum(counts[status] for counts in self.verdicts for status in KEPT_OUT)
