"""How good predictions are, and whether two models differ by more than chance. Needs no torch.

The intervals take the images as independent. Frames of one drive are not, so on such images the
true intervals are wider.
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import binom, binomtest

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Rate:
    """`hits` among `count` images."""

    hits: int
    count: int

    @property
    def value(self) -> float | None:
        """The share of hits, or None without images."""
        return self.hits / self.count if self.count else None

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's score interval."""
        if not self.count:
            return 0.0, 1.0
        low, high = binomtest(self.hits, self.count).proportion_ci(CONFIDENCE, "wilson")
        return float(low), float(high)


@dataclass(frozen=True)
class Scores:
    """One model's figures on labelled images."""

    confusion: np.ndarray
    """Counts of images, with a row for each true class and a column for each predicted one."""

    @classmethod
    def of(cls, labels: np.ndarray, predicted: np.ndarray, classes: int) -> "Scores":
        """From the true and the predicted class number of each image."""
        cells = np.bincount(labels.astype(np.int64) * classes + predicted, minlength=classes**2)
        return cls(cells.reshape(classes, classes))

    @property
    def accuracy(self) -> Rate:
        return Rate(int(self.confusion.trace()), int(self.confusion.sum()))

    @property
    def recalls(self) -> list[Rate]:
        return [Rate(int(row[at]), int(row.sum())) for at, row in enumerate(self.confusion)]

    @property
    def balanced(self) -> float:
        """The mean recall of the classes that have images."""
        return float(np.mean([each.value for each in self.recalls if each.value is not None]))

    @property
    def balanced_interval(self) -> tuple[float, float]:
        """The classes' Wilson intervals, combined by recovering their variances (MOVER)."""
        present = [each for each in self.recalls if each.count]
        gaps = np.array([np.subtract(each.interval, each.hits / each.count) for each in present])
        below, above = np.linalg.norm(gaps, axis=0) / len(present)
        return self.balanced - float(below), self.balanced + float(above)


@dataclass(frozen=True)
class Difference:
    """A new model against an old one on the same `count` images, by McNemar's exact test."""

    gained: int
    """Images that only the new model gets right."""
    lost: int
    """Images that only the old model gets right."""
    count: int

    @classmethod
    def of(cls, old_right: np.ndarray, new_right: np.ndarray) -> "Difference":
        """From whether each model is right on each image. Pass one class's images for a recall."""
        gained, lost = new_right & ~old_right, old_right & ~new_right
        return cls(int(gained.sum()), int(lost.sum()), len(old_right))

    @property
    def change(self) -> float:
        """The new share of right answers minus the old."""
        return (self.gained - self.lost) / self.count if self.count else 0.0

    @property
    def p_worse(self) -> float:
        """The chance of losing this many images or more, if both models were equally good."""
        return float(binom.cdf(self.gained, self.gained + self.lost, 0.5))

    @property
    def p_value(self) -> float:
        """The chance of a difference this large in either direction, likewise."""
        tail = binom.cdf(min(self.gained, self.lost), self.gained + self.lost, 0.5)
        return min(1.0, 2 * float(tail))


def holm(p_values: list[float]) -> list[float]:
    """P-values adjusted by Holm's method, so that many tests raise no more false alarms."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.minimum(1, np.maximum.accumulate(scaled))[np.argsort(order)].tolist()
