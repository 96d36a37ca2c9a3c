"""The errors that this package raises for input it cannot use."""

import numpy as np

from defend_common.errors import InputError
from road_task.weights import Weights


class TaskError(InputError):
    """A data set, model or setting cannot be used. The message names the cause."""


def check_finite(trained: Weights, learning_rate: float) -> None:
    """Raise unless local training ended on finite weights."""
    if not all(np.isfinite(array).all() for array in trained.values()):
        raise TaskError(
            f"training diverged at a learning rate of {learning_rate:g}; lower --learning-rate"
        )
