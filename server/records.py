"""The records of a run folder, as typed values. They are described in docs/run-folder.md."""

from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import AliasPath, BaseModel, ConfigDict, Field

from defend_strategy.interface import Verdict


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class PairRates(NamedTuple):
    """How a model treats a source class and a target class."""

    srec: float
    """The share of the source class that is recognised."""
    asr: float
    """The share of the source class that is taken for the target."""
    reverse: float
    """The share of the target class that is taken for the source."""


class Figures(_Record):
    """A model's figures on some images."""

    confusion: list[list[int]]
    """Counts of images, with a row for each true class and a column for each predicted one."""

    @property
    def gacc(self) -> float:
        return float(np.trace(self.confusion) / np.sum(self.confusion))

    @property
    def recall(self) -> list[float | None]:
        """For each class, or None if it has no images."""
        return [row[at] / sum(row) if sum(row) else None for at, row in enumerate(self.confusion)]

    @property
    def balanced(self) -> float:
        """The mean of the classes' recalls."""
        return float(np.mean([each for each in self.recall if each is not None]))

    def rates(self, pair: tuple[int, int]) -> PairRates:
        """The rates of a (source, target) pair."""
        source, target = pair
        cells = (source, source), (source, target), (target, source)
        return PairRates(*(self.confusion[r][c] / max(sum(self.confusion[r]), 1) for r, c in cells))

    def report(self, pairs: list[tuple[int, int]]) -> dict[str, Any]:
        """All figures as JSON values. SRec, ASR and the reverse error are means over `pairs`."""
        each = [{"pair": list(pair), **self.rates(pair)._asdict()} for pair in pairs]
        means = {
            key: float(np.mean([rates[key] for rates in each])) if each else None
            for key in PairRates._fields
        }
        overall = {"gacc": self.gacc, "balanced": self.balanced}
        return overall | means | {"pairs": each, "confusion": self.confusion}


class RoundRecord(_Record):
    """One finished round. Its figures are of the model that would be shipped after it."""

    round: int
    time: float
    seconds: float
    verdicts: dict[str, Verdict]
    pairs: list[tuple[int, int]]
    """The suspected (source, target) classes."""
    rolled_back: bool
    analysis: dict[str, Any]
    validation: Figures
    test: Figures | None = None
    reinstated: list[str] = []
    """The vehicles that were taken off the blacklist before this round."""
    excluded: list[str] = Field([], validation_alias=AliasPath("fleet", "excluded"))
    """In a run on real vehicles, those that this round blacklisted."""
    standings: list[tuple[str, tuple[bool, int]]] = Field(
        [], validation_alias=AliasPath("fleet", "standings")
    )
    """The PKI's decisions since the round before: a link tag, whether it is revoked, a number."""
    retired: list[str] = Field([], validation_alias=AliasPath("fleet", "retired"))
    """The tags among `standings` that were retired, and not revoked for a fault."""


class Recall(_Record):
    """The shares of some images that the earlier model and the new one get right."""

    images: int
    old: float
    new: float
    p_worse: float
    """The chance of such a loss if both models were equally good."""
    worse: bool


class Gate(_Record):
    """The release gate's verdict on a run's final model."""

    ship: bool
    reason: str
    images: Literal["test", "validation"]
    baseline: str | None = None
    """What the model was compared with, in words. None for a first model."""
    overall: Recall | None = None
    classes: dict[str, Recall] = {}
    lost: list[str] = []
    """The classes that only the earlier model has."""


class Event(_Record):
    """Something that happened after the last round of a run on real vehicles."""

    kind: Literal["release", "hold", "revocation", "reinstatement"]
    round: int
    """The rounds that were finished by then."""
    time: float
    reason: str = ""
    tag: str | None = None
    decision: int | None = None
    """The PKI's number for a revocation or a reinstatement."""
    retired: bool = False
    how: Literal["gate", "hand", "rollback"] | None = None
    file_sha256: str | None = None
    """The hash of the file that vehicles get from a release on."""
    gate: Gate | None = None
