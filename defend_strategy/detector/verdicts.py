"""Stage 4: from a client's scores to its verdict, with the figures and one sentence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from defend_strategy.detector.config import DetectorConfig
from defend_strategy.detector.mixture import Thresholds
from defend_strategy.detector.signals import Signals
from defend_strategy.interface import Status


@dataclass(frozen=True)
class Evidence:
    """The figures of one update, on the pair of classes that decided its verdict."""

    source: int
    target: int
    erased: float
    shift: float
    neurons: float
    blurred: float
    score: float
    mean_score: float
    suspicion: float
    drop_threshold: float
    """Infinite where validation is better with the suspects."""
    strike_threshold: float
    """Infinite there too, and where an honest client could not be told from a flipper."""
    gain_elsewhere: float = np.nan
    """Measured only where it could avert a strike."""

    @property
    def status(self) -> Status:
        if min(self.score, self.mean_score) > self.strike_threshold:
            return Status.STRUCK
        return Status.DROPPED if self.suspicion > self.drop_threshold else Status.ACCEPTED

    def retried(self, gain: float, config: DetectorConfig) -> "Evidence":
        """With the update's gain in another view. A clear one rules out a strike."""
        limit = np.inf if gain > config.clear_gain else self.strike_threshold
        return replace(self, gain_elsewhere=gain, strike_threshold=limit)

    def reason(self, classes: Sequence[str]) -> str:
        source, target = classes[self.source], classes[self.target]
        erased = f"erased {min(self.erased, 1):.0%} of what tells {source} from {target}"
        if self.status == Status.STRUCK:
            return (
                f"The update taught the model to call {source} {target}: it {erased}, far more "
                "than honest differences in this fleet explain."
            )
        if self.status == Status.DROPPED and np.isfinite(self.gain_elsewhere):
            return (
                f"The update {erased}, but suits other light or focus than the server's images "
                "have, so it was left out, with no penalty."
            )
        if self.status == Status.DROPPED and self.suspicion == self.mean_score > self.score:
            return (
                f"Earlier updates drew {source} towards {target}, so this one was left out, with "
                "no penalty."
            )
        if self.status == Status.DROPPED and self.suspicion > self.score:
            erased = f"blurred {min(self.blurred, 1):.0%} of what tells {source} from {target}"
        if self.status == Status.DROPPED:
            return f"The update {erased}, so it was left out, with no penalty."
        if self.drop_threshold == np.inf:
            return f"The update was used, since the model tells {source} from {target} better."
        return "The update showed no clear sign of wrong labels."

    def figures(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if np.isfinite(value)}


def weigh(
    pairs: np.ndarray,
    signals: Signals,
    scores: np.ndarray,
    mean_scores: np.ndarray,
    suspicion: np.ndarray,
    thresholds: Thresholds,
) -> list[Evidence]:
    """Each update's evidence on the pair that tells most against it. Arrays are updates x pairs."""
    strikes = np.minimum(scores, mean_scores) > thresholds.strike
    ranks = np.lexsort((signals.erased, suspicion, suspicion > thresholds.drop, strikes))
    figures = np.broadcast_arrays(*signals, scores, mean_scores, suspicion, *thresholds)
    return [
        Evidence(*pairs[at].tolist(), *(float(each[row, at]) for each in figures))
        for row, at in enumerate(ranks[:, -1])
    ]
