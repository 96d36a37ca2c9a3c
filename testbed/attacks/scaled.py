"""Outweighing the honest clients."""

from road_task.data.samples import Samples
from road_task.learner import Learner, Weights
from testbed.attack import Attack, amplified

FACTOR = 10


class Scaled(Attack):
    """Flips, and sends ten times the change that training made."""

    def train(self, learner: Learner, model: Weights, samples: Samples, seed: int) -> Weights:
        return amplified(model, learner.train(model, samples, seed), FACTOR)
