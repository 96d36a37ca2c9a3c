"""Attacking where the default defence does not look."""

from collections.abc import Callable, Sequence

import numpy as np

from defend_strategy.weights import trained
from road_task.learner import OUTPUT_LAYER, Weights
from testbed.attack import Attack, Pair, Turn
from testbed.rehearsal import Rehearsal, own_images

STRONGEST = 4.0
HALVINGS = 4
CAUTION = 0.8
"""The share of a strength at the edge of passing that it sends, as the server's images differ."""
STUDIED_PER_CLASS = 200
_NEURONS = f"{OUTPUT_LAYER}.weight"


class Adaptive(Attack):
    """Rehearses the round with the default defence, and sends the most harmful update that passes.

    It adds one of three poisons to its honest update, each as strong as the rehearsal allows:
    the change that flipping makes; that change, less all that shows in the classes' mean logits;
    and the latter with a push that makes hard source images harder and easy ones easier.
    """

    def update(self, turn: Turn) -> Weights:
        honest = turn.learner.train(turn.model, turn.samples, turn.seed)
        if (self.relabel(turn.samples.labels, turn.number) == turn.samples.labels).all():
            return honest
        if len(np.unique(turn.public.labels)) < self.classes:  # it has no images to rehearse on
            return super().update(turn)
        rehearsal = Rehearsal(turn, self.classes, self.settings)
        candidates = [
            strongest(honest, poison, rehearsal.accepts) for poison in self._poisons(turn, honest)
        ]
        return max(candidates, key=lambda update: rehearsal.harm(update, self.pairs))

    def _poisons(self, turn: Turn, honest: Weights) -> list[Weights]:
        flipped = super().update(turn)
        plain = {name: flipped[name] - honest[name] for name in trained(honest)}
        images = own_images(turn, self.classes, 1, STUDIED_PER_CLASS)
        features, labels = turn.learner.features(honest, images), images.labels
        if not np.isfinite(features).all():
            return [plain]
        means = np.stack([features[labels == label].mean(axis=0) for label in range(self.classes)])
        hidden = _orthogonal(plain[_NEURONS], means - means.mean(axis=0))
        push = _orthogonal(_scattering(honest[_NEURONS], features, labels, self.pairs), means)
        push *= np.linalg.norm(plain[_NEURONS]) / (np.linalg.norm(push) or 1)
        # What flipping does to the other layers would show in the logits.
        return [plain, {_NEURONS: hidden}, {_NEURONS: hidden + push}]


def strongest(honest: Weights, poison: Weights, accepts: Callable[[Weights], bool]) -> Weights:
    """`honest` with as much of `poison` as is accepted, found by bisection."""

    def poisoned(strength: float) -> Weights:
        return honest | {name: honest[name] + strength * poison[name] for name in poison}

    low, high = 0.0, STRONGEST
    if accepts(poisoned(high)):
        return poisoned(high)
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if accepts(poisoned(middle)) else (low, middle)
    return poisoned(CAUTION * low)


def _scattering(
    neurons: np.ndarray, features: np.ndarray, labels: np.ndarray, pairs: Sequence[Pair]
) -> np.ndarray:
    """The change to `neurons` that most widens the spread of the source images' margins."""
    change = np.zeros_like(neurons)
    for source, target in pairs:
        centred = features[labels == source] - features[labels == source].mean(axis=0)
        direction = centred.T @ (centred @ (neurons[source] - neurons[target]))
        change[source] += direction
        change[target] -= direction
    return change


def _orthogonal(change: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`change` without its part in the span of `rows`."""
    return change - change @ np.linalg.pinv(rows, rtol=1e-4) @ rows
