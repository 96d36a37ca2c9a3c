"""Whether a suspect's samples are merely unlike the server's.

To a model that has seen only daylight, dark concrete looks like asphalt, so an honest night camera
scores like a flipper. But its update tells dark images apart better, and a flipper's does not.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from defend_strategy.detector.config import DetectorConfig
from defend_strategy.detector.signals import class_means, gaps
from defend_strategy.interface import Setup
from defend_strategy.weights import Weights


def gain_elsewhere(
    setup: Setup, model: Weights, sent: np.ndarray, config: DetectorConfig
) -> Callable[[Weights, np.ndarray], float]:
    """A function of an update and its class means of logits. Those of `model` are `sent`.

    It gives the mean share by which the update widens the gaps in the view that suits it best,
    beyond what it widens them by on the validation samples as they are.
    """
    classes = len(setup.classes)

    def means(view: int, weights: Weights) -> np.ndarray:
        return class_means(setup.labels, setup.views[view](weights), classes)

    def widening(before: np.ndarray, after: np.ndarray) -> float:
        shares = gaps(after - before) / np.maximum(gaps(before), config.min_gap)
        return float(shares.sum()) / (classes * (classes - 1))

    sent_in = cache(lambda view: means(view, model))

    def gain(update: Weights, plain: np.ndarray) -> float:
        found = (widening(sent_in(at), means(at, update)) for at in range(len(setup.views)))
        return max(filter(np.isfinite, found), default=-np.inf) - max(widening(sent, plain), 0)

    return gain
