"""Asking the validation set whether the high scorers on a pair do harm.

Scores alone can mislead. Honest clients pull back against a poisoned model, and against one from
which their own updates were dropped, and then score high too. Only labelled samples can say which
side is right.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from defend_strategy.validation import Pair, confusion, losses, top_pairs
from defend_strategy.weights import Weights

CANDIDATES = 3
HIGH, RAISED = 3.0, 1.5
CUTS = ((HIGH, 0.04), (RAISED, 0.08), (0.5, 0.2))
"""(score, gain): the lower the updates score, the more the loss must fall without them.

Small gains are no reason to drop, since a small validation set has its own taste in class priors.
"""
CROWD, CROWD_CUT = 3, 2.0
"""So many high scorers on one pair, if a tenth of the round, are dropped for any gain."""
SMOOTHING = 0.8


@dataclass(frozen=True)
class Trial:
    """Estimates the validation loss of any mean of a round's updates, without running a model."""

    labels: np.ndarray
    logits: np.ndarray
    shifts: np.ndarray
    scores: np.ndarray

    def cuts(self, spared: Collection[Pair] = ()) -> dict[Pair, float]:
        """The pairs on which this round alone is reason to drop, and the score above which to."""
        cuts: dict[Pair, float] = {}
        left = np.ones(len(self.scores), bool)
        while left.any() and (best := max(self._options(left, spared), default=None)):
            surplus, pair, cut = best
            if surplus <= 0:
                break
            cuts[pair] = cut
            left &= self.scores[:, *pair] <= cut
        return cuts

    def harms(self, pairs: Collection[Pair], memory: Weights) -> np.ndarray:
        """For each pair, the usual fall of its classes' loss without its raised scorers.

        The running means in `memory` take in this round for `pairs`. The others fade.
        """
        everyone = np.ones(len(self.scores), bool)
        harm = memory["harm"] = SMOOTHING * memory.get("harm", np.zeros(self.scores.shape[1:]))
        before = losses(self.labels, self._expected(everyone))
        for pair in pairs:
            if (rest := self.scores[:, *pair] <= RAISED).any():
                gains = before - losses(self.labels, self._expected(rest))
                harm[pair] += (1 - SMOOTHING) * gains[np.isin(self.labels, pair)].mean()
        return harm

    def _options(
        self, left: np.ndarray, spared: Collection[Pair]
    ) -> Iterator[tuple[float, Pair, float]]:
        """Each cut worth trying, with how much more it gains than it must."""
        expected = self._expected(left)
        before = losses(self.labels, expected)
        heights = np.linalg.norm(np.maximum(self.scores[left], 0), axis=0)
        ranks = heights, heights * confusion(self.labels, expected)
        for pair in {pair for rank in ranks for pair in top_pairs(rank, CANDIDATES)} - set(spared):
            own = np.isin(self.labels, pair)
            for cut, needed in CUTS:
                rest = left & (self.scores[:, *pair] <= cut)
                if 0 < (dropped := left.sum() - rest.sum()) < left.sum():
                    gains = before - losses(self.labels, self._expected(rest))
                    # The other classes may lose the only clients that have them.
                    yield min(gains[own].sum(), gains.sum()) / own.sum() - needed, pair, cut
                    if cut == HIGH and dropped >= max(CROWD, len(left) / 10):
                        yield gains[own].mean(), pair, CROWD_CUT

    def _expected(self, chosen: np.ndarray) -> np.ndarray:
        return self.logits + np.tensordot(chosen / chosen.sum(), self.shifts, 1)
