"""Stage 2: a Gaussian mixture of the clients' mean scores on each pair, and its thresholds.

The mixture is of the scores' square roots. Honest scores pile up at zero with an exponential tail,
which the root makes Gaussian.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, ndtr, ndtri

from defend_strategy.detector.config import DetectorConfig
from defend_strategy.detector.state import DetectorState

_STEPS = 10


class Thresholds(NamedTuple):
    """For each pair, the scores above which an update is dropped and a client is struck."""

    drop: np.ndarray
    strike: np.ndarray


def fit_honest(
    roots: np.ndarray, seen: np.ndarray, config: DetectorConfig
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and spread of the honest component, for each column of `roots` (clients x pairs).

    Expectation-maximisation from the lower side, since poison only raises a score, so it needs no
    honest majority. Neither component may shrink onto the many scores near zero: the honest one
    would then leave out the clients that merely differ.
    """
    least, lowest = config.min_spread, np.sqrt(config.attack_score)
    honest = seen * (roots < lowest - least).astype(float)
    for _ in range(_STEPS):
        count, mean, variance = _moments(roots, honest, least, least)
        rest, high, wide = _moments(roots, seen - honest, lowest, np.sqrt(variance))
        odds = np.log(count / rest) + np.log(wide / variance) / 2
        odds = odds + np.minimum(roots - high, 0) ** 2 / (2 * wide)
        honest = seen * expit(odds - np.maximum(roots - mean, 0) ** 2 / (2 * variance))
    return mean, np.sqrt(variance)


def thresholds(state: DetectorState, classes: int, config: DetectorConfig) -> Thresholds:
    """The thresholds of the watched pairs, from the clients' mean scores.

    A pair is under attack if Simes's test rejects that all clients are honest on it, at the error
    rate shared among all pairs. The strike threshold is then Benjamini and Hochberg's, but at least
    one spread above what clients reach on the other pairs.
    """
    roots, seen = np.sqrt(state.mean_scores, dtype=float), state.turns > 0
    pairs = classes * (classes - 1)
    mean, spread = fit_honest(roots, seen, config)
    chances = np.sort(np.where(seen, ndtr((mean - roots) / spread), 1), axis=0)
    counts = np.maximum(seen.sum(axis=0), 1)
    shares = np.arange(1, len(roots) + 1)[:, None] / counts

    levels = shares * config.error_rate / pairs
    # One very odd client is far likelier than a Gaussian says, and more so in a large fleet.
    levels[0] = config.error_rate / np.maximum(pairs, counts) / counts
    attacked = (chances <= levels).any(axis=0)

    def least_root(rate: float, otherwise: np.ndarray) -> np.ndarray:
        level = np.where(chances <= shares * rate, shares * rate, 0).max(axis=0, initial=0)
        return mean - spread * ndtri(np.where(attacked, level, otherwise))

    drop = least_root(config.drop_rate, config.drop_rate / pairs / counts)
    strike = least_root(config.error_rate, levels[0])
    control = _control(roots, state.pairs, attacked, classes) + config.min_spread
    return Thresholds(drop**2, np.maximum(strike, control) ** 2)


def _control(roots: np.ndarray, pairs: np.ndarray, attacked: np.ndarray, classes: int) -> float:
    """How high merely differing takes a client in this fleet: a root that two quiet pairs reach.

    One pair is not enough, as one kind of camera may confuse just that pair. A client counts on
    its highest pair, and a pair is quiet if neither it nor its reverse is under attack.
    """
    sources, targets = np.divmod(pairs[attacked], classes)
    quiet, heights = ~attacked & ~np.isin(pairs, targets * classes + sources), np.zeros(len(pairs))
    np.maximum.at(heights, roots.argmax(axis=1), roots.max(axis=1))
    return float(np.sort(heights[quiet])[-2]) if quiet.sum() > 1 else 0.0


def _moments(
    roots: np.ndarray, weights: np.ndarray, least_mean: float, least_spread: float | np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count = weights.sum(axis=0) + 1e-9
    mean = (weights * roots).sum(axis=0) / count
    variance = (weights * (roots - mean) ** 2).sum(axis=0) / count
    return count, np.maximum(mean, least_mean), np.maximum(variance, least_spread**2)


def leading(state: DetectorState, config: DetectorConfig) -> np.ndarray:
    """Mark the pair on which most clients are doubtful turn after turn, if they are many."""
    counts = (state.mean_scores > config.doubt_score).sum(axis=0)
    many = counts > config.doubt_share * np.count_nonzero(state.turns, axis=0)
    return many & (np.arange(len(counts)) == counts.argmax())


def attacked(state: DetectorState, classes: int, limits: Thresholds) -> list[dict[str, Any]]:
    """The pairs under attack, with their thresholds, the one with the most clients first.

    A flip echoes on the pairs that share a class with it, so each client counts for one pair.
    """
    pairs = np.column_stack(np.divmod(state.pairs, classes))
    beyond = state.mean_scores * (state.mean_scores > limits.strike)
    counts = np.bincount(beyond.argmax(axis=1)[beyond.any(axis=1)], minlength=len(pairs))
    return [
        {
            "pair": pairs[at].tolist(),
            "clients": int(counts[at]),
            "drop_threshold": float(limits.drop[at]),
            "strike_threshold": float(limits.strike[at]),
        }
        for at in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    ]
