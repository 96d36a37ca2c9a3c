"""The order in which local training takes its samples."""

from collections.abc import Iterator

import numpy as np

from road_task.settings import TrainingSettings


def batches(count: int, settings: TrainingSettings, seed: int) -> Iterator[np.ndarray]:
    """The positions of the samples in each step of local training."""
    rng = np.random.default_rng(seed)
    for _ in range(settings.epochs):
        order = rng.permutation(count)
        for start in range(0, count, settings.batch_size):
            yield order[start : start + settings.batch_size]
