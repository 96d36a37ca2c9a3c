"""Finishing a trained model on the validation set: average the late models, then calibrate."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from defend_strategy.interface import Setup, SetupError, State
from defend_strategy.neurons import find_output_layer
from defend_strategy.weights import Weights, step

Costs = Mapping[tuple[int, int], float]
"""The cost of an error, by (true class, predicted class). Errors that are not named cost 1."""

RECENCY = 6
"""Round t weighs about t to this power in the average, so the last fifth has four fifths."""


class Scaling(NamedTuple):
    """Calibrated logits are `scale * logits + biases`."""

    scale: float
    biases: np.ndarray
    loss: float
    """The class-balanced cross-entropy that is left."""


class Calibration:
    """Makes the model that is measured and shipped. Training goes on from the trained one.

    Parameters
    ----------
    setup
        The validation set. Each class counts equally, whatever its number of samples.
    costs : optional
        Moves the boundary between two classes, so that the dearer error is made less often.
    """

    def __init__(self, setup: Setup, costs: Costs | None = None) -> None:
        self._setup, self._leaning = setup, leaning(costs or {}, len(setup.classes))
        self._rounds, self._average = 0, Weights()

    def observe(self, model: Weights) -> None:
        """Take the global model after a round into the running average."""
        self._rounds += 1
        share = (RECENCY + 1) / (RECENCY + self._rounds)
        self._average = step(self._average, [model], np.array([share])) if share < 1 else model

    def finish(self, model: Weights) -> Weights:
        """The better of `model` and the average, with a calibrated output layer."""
        setup = self._setup
        candidates = [self._average, model] if self._rounds > 1 else [model]
        outputs = ((each, setup.logits(each)) for each in candidates)
        fits = [(each, fit(setup.labels, z)) for each, z in outputs if np.isfinite(z).all()]
        if not fits:
            return model
        best, (scale, biases, _) = min(fits, key=lambda pair: pair[1].loss)
        try:
            layer = find_output_layer(best, setup)
        except SetupError:  # the output layer is frozen, and stays on the clients
            return best
        if not layer.bias:
            return best
        neurons = scale * layer.neurons(best)
        neurons[:, -1] += biases + self._leaning
        return layer.with_neurons(best, neurons)

    def state(self) -> State:
        """What `restore` needs to continue exactly."""
        return State({"rounds": self._rounds}, dict(self._average))

    def restore(self, state: State) -> None:
        """Continue from `state`. An empty one starts the average anew."""
        self._rounds, self._average = state.values.get("rounds", 0), dict(state.arrays)


def fit(labels: np.ndarray, logits: np.ndarray) -> Scaling:
    """One temperature and a bias for each class, by maximum likelihood.

    As in Platt scaling, a class of n samples has the target (n + 1) / (n + 2), which keeps the fit
    finite where the classes are separable. The biases are not shrunk towards the trained ones:
    whatever is left of those is the attackers' to set.
    """
    samples, classes = logits.shape
    counts = np.bincount(labels, minlength=classes)
    weights = 1 / (counts[labels] * np.count_nonzero(counts))
    doubts, rows = 1 / (counts[labels] + 2), np.arange(samples)
    # The fit starts from logits of unit spread, however far off the model is.
    centred = logits - logits.mean(axis=1, keepdims=True, dtype=float)
    offsets = weights @ centred
    spread = float((centred - offsets).std()) or 1.0
    standard = (centred - offsets) / spread

    # The targets enter the loss only through these two sums.
    by_scale = (weights * (1 - doubts)) @ standard[rows, labels]
    by_class = np.bincount(labels, weights * (1 - doubts), classes) + weights @ doubts / classes
    unit = np.sqrt(classes)  # in this unit, a bias bends the loss about as much as the scale does
    work = np.empty_like(standard)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        scale, biases = values[0], unit * values[1:]
        np.add(np.multiply(standard, scale, out=work), biases, out=work)
        highest = work.max(axis=1)
        sums = np.exp(np.subtract(work, highest[:, None], out=work), out=work).sum(axis=1)
        value = weights @ (np.log(sums) + highest) - scale * by_scale - biases @ by_class
        shares = weights / sums
        slope = shares @ np.vecdot(work, standard) - by_scale
        return value, np.append(slope, unit * (shares @ work - by_class))

    start, bounds = np.append(1.0, np.zeros(classes)), [(1e-3, None)] + [(None, None)] * classes
    best = minimize(loss, start, jac=True, bounds=bounds)
    scale = float(best.x[0]) / spread
    return Scaling(scale, unit * best.x[1:] - scale * offsets, float(best.fun))


def leaning(costs: Costs, classes: int) -> np.ndarray:
    """The smallest biases that put each named pair's boundary where its two errors cost alike."""
    if not all(s != t and 0 <= min(s, t) <= max(s, t) < classes for s, t in costs):
        raise SetupError(f"a cost needs two different class numbers below {classes}")
    if not all(0 < cost < np.inf for cost in costs.values()):
        raise SetupError("the cost of an error must be a number above 0")
    differences = np.zeros((len(costs), classes))
    for row, pair in zip(differences, costs, strict=True):
        row[list(pair)] = 1, -1
    odds = [np.log(cost / costs.get((t, s), 1.0)) for (s, t), cost in costs.items()]
    return np.linalg.lstsq(differences, np.array(odds))[0]
