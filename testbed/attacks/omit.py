"""Poisoning without a false label."""

from collections.abc import Sequence

from road_task.data.samples import Samples
from road_task.learner import Learner, Weights
from testbed.attack import Attack, Pair, amplified, train_without

FACTOR = 5


class Omit(Attack):
    """Leaves its source images out, and sends five times the change that the others make."""

    def active(self, number: int) -> Sequence[Pair]:
        return []

    def train(self, learner: Learner, model: Weights, samples: Samples, seed: int) -> Weights:
        sources = [source for source, _ in self.pairs]
        return amplified(model, train_without(sources, learner, model, samples, seed), FACTOR)
