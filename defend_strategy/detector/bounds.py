"""Bounds on what one update can do, and on where it may do it."""

import numpy as np

from defend_strategy.interface import Round
from defend_strategy.weights import is_statistic, lengths, real, trained

TIMES_TYPICAL = 3.0
GROWTH = 2.0
LEAST_OUTPUT = 0.05


def clipping(round_: Round, memory: dict[str, float]) -> np.ndarray:
    """For each update, the share of its change that counts: 1, or less if it is unusually long.

    The typical length is the round's median. It is kept in `memory` and can at most double in a
    round, so that not even a majority can send huge values.
    """
    model, shares = round_.model, np.ones(len(round_.updates))
    statistics = [name for name in real(model) if is_statistic(name)]
    for group, names in ("parameters", trained(model)), ("statistics", statistics):
        sizes = lengths(model, round_.updates, names)
        if len(moved := np.sort(sizes[sizes > 0])):
            typical = min(float(moved[(len(moved) - 1) // 2]), GROWTH * memory.get(group, np.inf))
            memory[group], bound = typical, TIMES_TYPICAL * typical
            shares = np.minimum(shares, bound / np.maximum(sizes, bound))
    return shares


def hiding(round_: Round, changes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Mark the updates that change the model but, unlike the others, hardly its output neurons.

    Training does not do that, and it would blind the analysis of the neurons. `changes` are those
    of the neurons, after clipping by `shares`.
    """
    whole = shares * lengths(round_.model, round_.updates, trained(round_.model))
    parts = np.linalg.norm(changes, axis=(1, 2)) / np.where(whole > 0, whole, np.inf)
    return (whole > 0) & (parts < LEAST_OUTPUT * np.quantile(parts, 0.75, method="lower"))
