"""The limit on how far one update can move the model.

A length is two numbers, for the trained parameters and for BatchNorm's statistics.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from defend_strategy import weights
from defend_strategy.detector.config import DetectorConfig
from defend_strategy.interface import Round, Setup
from defend_strategy.weights import Weights

PARAMETERS, STATISTICS = 0, 1


def lengths(model: Weights, updates: Sequence[Weights], statistics: Collection[str]) -> np.ndarray:
    """The length of each update's change to `model` (updates x 2)."""
    measured = [name for name in weights.real(model) if weights.is_statistic(name, statistics)]
    groups = weights.trained(model, statistics), measured
    return np.column_stack([weights.lengths(model, updates, names) for names in groups])


def reference_length(sizes: np.ndarray, before: np.ndarray, config: DetectorConfig) -> np.ndarray:
    """The longest median of a round's `sizes` so far. Even a majority raises it only step by step.

    It never falls: clients that have nothing left to learn send almost nothing, and must not
    silence the few that hold a rare class.
    """
    if not len(moved := sizes[sizes[:, PARAMETERS] > 0]):
        return before
    median = np.quantile(moved, 0.5, axis=0, method="lower")
    return np.where(before > 0, median.clip(before, config.length_bound * before), median)


def shares(
    sizes: np.ndarray,
    reference: np.ndarray,
    own_length: Callable[[], np.ndarray],
    config: DetectorConfig,
) -> np.ndarray:
    """The share of each update's change that counts: 1, or less for one beyond the bound.

    `own_length` is that of the server's own training, a reference that no client controls. It is
    asked for only when an update is long.
    """
    bound = config.length_bound * reference
    if (sizes > bound).any():
        bound = np.fmax(bound, config.length_bound * own_length())
    return np.divide(bound, sizes, out=np.ones_like(sizes), where=sizes > bound).min(axis=1)


def clip(
    round_: Round, setup: Setup, reference: np.ndarray, config: DetectorConfig
) -> tuple[Round, np.ndarray]:
    """The round with its long updates shortened, and the new reference length."""
    model = round_.model

    def own_length() -> np.ndarray:
        own = setup.train(model, setup.seed + round_.number) if setup.train else model
        return lengths(model, [own], setup.statistics)[0]

    sizes = lengths(model, round_.updates, setup.statistics)
    reference = reference_length(sizes, reference, config)
    updates = [
        update if share == 1 else weights.step(model, [update], np.array([share]))
        for update, share in zip(
            round_.updates, shares(sizes, reference, own_length, config), strict=True
        )
    ]
    return replace(round_, updates=updates), reference
