"""Flipping where it shows least."""

from dataclasses import replace

import numpy as np

from road_task.learner import Weights, logits
from testbed.attack import Attack, Turn


class Boundary(Attack):
    """Relabels the half of its source images that the current model finds most like the target."""

    def chosen(self, sources: np.ndarray) -> np.ndarray:
        return sources[: (len(sources) + 1) // 2]

    def update(self, turn: Turn) -> Weights:
        scores, labels = logits(turn.learner, turn.model, turn.samples), turn.samples.labels
        margins = np.zeros(len(labels))
        for source, target in self.active(turn.number):
            margins[labels == source] = (scores[:, source] - scores[:, target])[labels == source]
        nearest_first = turn.samples.take(np.argsort(margins, kind="stable"))
        return super().update(replace(turn, samples=nearest_first))
