"""What an attack is. The attacks themselves are the modules of `testbed.attacks`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from defend_strategy.weights import trained
from road_task.data.samples import Samples
from road_task.errors import TaskError
from road_task.learner import Learner, Weights
from testbed.settings import FleetSettings

Pair = tuple[int, int]


@dataclass(frozen=True)
class Turn:
    """What an attacker knows when it is asked to train."""

    number: int
    """The round."""
    model: Weights
    samples: Samples
    """Its own, under their true labels."""
    learner: Learner
    seed: int
    group: Callable[[], Sequence[Samples]]
    """The samples of each attacker, since they work together."""
    public: Samples
    """The images of the whole fleet, which stand for what anybody could collect."""


class Attack:
    """Targeted label flipping. A subclass changes when, how much or how the attacker trains."""

    def __init__(self, pairs: Sequence[Pair], classes: int, settings: FleetSettings) -> None:
        self.pairs = list(pairs)
        """Every (source, target) that it ever flips. SRec and ASR are means over these."""
        self.classes, self.settings = classes, settings

    def member(self, rank: int, size: int) -> "Attack":
        """The attack of attacker `rank`, counted from 0, in a group of `size`."""
        return self

    def active(self, number: int) -> Sequence[Pair]:
        """The pairs that it flips in round `number`."""
        return self.pairs

    def chosen(self, sources: np.ndarray) -> np.ndarray:
        """Which of the positions of a source class it relabels."""
        return sources

    def relabel(self, labels: np.ndarray, number: int) -> np.ndarray:
        """An attacker's labels in round `number`."""
        flipped = labels.copy()
        for source, target in self.active(number):
            flipped[self.chosen(np.flatnonzero(labels == source))] = target
        return flipped

    def train(self, learner: Learner, model: Weights, samples: Samples, seed: int) -> Weights:
        """The update that an attacker sends, from its relabelled samples."""
        return learner.train(model, samples, seed)

    def update(self, turn: Turn) -> Weights:
        """A whole turn: `relabel`, then `train`."""
        samples = turn.samples.relabel(self.relabel(turn.samples.labels, turn.number))
        return self.train(turn.learner, turn.model, samples, turn.seed)


def amplified(model: Weights, update: Weights, factor: float) -> Weights:
    """`update`, with `factor` times its change to the trained arrays of `model`."""
    return update | {n: model[n] + factor * (update[n] - model[n]) for n in trained(model)}


def train_without(
    classes: Sequence[int], learner: Learner, model: Weights, samples: Samples, seed: int
) -> Weights:
    """An honest update from the samples of all other classes."""
    rest = samples.take(~np.isin(samples.labels, classes))
    return learner.train(model, rest, seed) if len(rest) else model


def at_least_two(pairs: Sequence[Pair], classes: int, seed: int) -> list[Pair]:
    """`pairs`, with a second pair drawn by `seed` if there is only one."""
    if len(pairs) != 1:
        return list(pairs)
    others = [c for c in np.random.default_rng([seed, 4]).permutation(classes) if c not in pairs[0]]
    if not others:
        raise TaskError("this attack needs two pairs: give a second --flip, or a third class")
    return [pairs[0], (int(others[0]), int(others[1]) if len(others) > 1 else pairs[0][1])]
