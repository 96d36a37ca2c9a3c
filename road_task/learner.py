"""What the rest of the product needs of a model, without torch."""

from pathlib import Path
from typing import Protocol

import numpy as np

from road_task.data.samples import Samples
from road_task.hardware import Hardware, cores
from road_task.settings import TrainingSettings
from road_task.weights import OUTPUT_LAYER, Weights, weights_sha256

__all__ = [
    "OUTPUT_LAYER",
    "Learner",
    "Weights",
    "cores",
    "logits",
    "make_learner",
    "output",
    "weights_sha256",
]


class Learner(Protocol):
    """Trains and evaluates weights that it is handed. Safe to call from several threads."""

    backbone: Path | None
    """The file of frozen weights that are not federated, in head training."""
    hardware: Hardware
    """Where the backbone runs, and at what precision."""
    on_cuda: bool
    """Whether `train` runs on a GPU."""
    workers: int
    """How many calls at once it takes to keep this machine busy."""

    def initial(self, seed: int, samples: Samples | None = None) -> Weights:
        """The first global model. Fine-tuning takes statistics, but no labels, from `samples`."""

    def prepare(self, images: Samples) -> Samples:
        """Turn images into the input that the other methods take."""

    def train(
        self, weights: Weights, samples: Samples, seed: int, frozen_head: bool = False
    ) -> Weights:
        """Equation 1: local training. On a CPU the result depends on the arguments alone."""

    def features(self, weights: Weights, samples: Samples) -> np.ndarray:
        """The input of the output layer for each sample."""


def make_learner(
    settings: TrainingSettings, classes: int, backbone: Path | None = None, threads: int = 1
) -> Learner:
    """The learner for `settings`.

    `backbone` replaces the weights that `settings` name, in head training. `threads` is for one
    call of `train`; with more than one, results vary with their number.
    """
    if settings.train == "head":
        from road_task.head import HeadLearner

        return HeadLearner(settings, classes, backbone)
    from road_task.full import FullLearner

    return FullLearner(settings, classes, threads)


def logits(learner: Learner, weights: Weights, samples: Samples) -> np.ndarray:
    """The logits (samples x classes) of prepared samples."""
    return output(weights, learner.features(weights, samples))


def output(weights: Weights, features: np.ndarray) -> np.ndarray:
    """The logits that the output layer makes of `features`."""
    with np.errstate(over="ignore", invalid="ignore"):
        return features @ weights["head.weight"].T + weights["head.bias"]
