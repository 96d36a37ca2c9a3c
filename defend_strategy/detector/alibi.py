"""Whether a suspect's samples are merely unlike the server's.

To a model that has seen only daylight, dark concrete looks like asphalt, so an honest night camera
scores like a flipper. But its update tells dark images apart better, and a flipper's does not.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from defend_strategy.detector.signals import Profile, profile, separations
from defend_strategy.interface import Setup
from defend_strategy.weights import Weights


def gain_elsewhere(
    setup: Setup, model: Weights, logits: np.ndarray
) -> Callable[[Weights, Profile], float]:
    """A function of an update of `model`, and of its profile on the validation samples.

    It says how much the update raises the classes' mean separation in the view that suits it best,
    beyond what it adds on the samples as they are. Gaps would not do: a flipper's push on a
    threshold widens some of them in some view, along with the spread.
    """
    pairs = len(setup.classes) * (len(setup.classes) - 1)

    def separation(of: Profile) -> float:
        return float(separations(of).sum()) / pairs

    def in_views(weights: Weights) -> np.ndarray:
        return np.array([separation(profile(setup.labels, view(weights))) for view in setup.views])

    sent = cache(lambda: (in_views(model), separation(profile(setup.labels, logits))))

    def gain(update: Weights, plain: Profile) -> float:
        elsewhere, here = in_views(update) - sent()[0], separation(plain) - sent()[1]
        return float(max(filter(np.isfinite, elsewhere), default=-np.inf)) - max(here, 0)

    return gain
