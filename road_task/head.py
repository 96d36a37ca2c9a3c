"""Training the output layer alone, on cached features.

The gradient is written out, because a step is so small that autograd would be most of its cost.
"""

from pathlib import Path

import numpy as np

from road_task.data.samples import Samples
from road_task.errors import check_finite
from road_task.features import backbone_facts, cached_features, frozen_backbone
from road_task.hardware import choose_hardware
from road_task.minibatches import batches
from road_task.settings import TrainingSettings
from road_task.weights import Weights


class HeadLearner:
    """Federates the output layer. The backbone stays as it was."""

    on_cuda = False
    workers = 1  # the work is mostly Python, which threads only slow down

    def __init__(self, settings: TrainingSettings, classes: int, backbone: Path | None) -> None:
        self._settings, self._classes = settings, classes
        self.hardware = choose_hardware(settings)
        self._backbone = backbone or frozen_backbone(settings)
        self.backbone: Path | None = self._backbone

    def initial(self, seed: int, samples: Samples | None = None) -> Weights:
        _, width = backbone_facts(self._backbone)
        return {
            "head.weight": np.zeros((self._classes, width), np.float32),
            "head.bias": np.zeros(self._classes, np.float32),
        }

    def prepare(self, images: Samples) -> Samples:
        return cached_features(self._settings, self._backbone, images)

    def train(
        self, weights: Weights, samples: Samples, seed: int, frozen_head: bool = False
    ) -> Weights:
        if frozen_head:
            return weights
        settings = self._settings
        inputs = np.column_stack([samples.read(), np.ones(len(samples), np.float32)])
        targets = np.eye(self._classes, dtype=np.float32)[samples.labels]
        layer = np.column_stack([weights["head.weight"], weights["head.bias"]])
        velocity = np.zeros_like(layer)
        for batch in batches(len(samples), settings, seed):
            features = inputs[batch]
            errors = features @ layer.T
            errors = np.exp(errors - errors.max(axis=1, keepdims=True))
            errors /= errors.sum(axis=1, keepdims=True)
            errors -= targets[batch]
            velocity *= settings.momentum
            velocity += (errors / len(batch)).T @ features
            layer -= settings.learning_rate * velocity
        trained = {"head.weight": layer[:, :-1].copy(), "head.bias": layer[:, -1].copy()}
        check_finite(trained, settings.learning_rate)
        return trained

    def features(self, weights: Weights, samples: Samples) -> np.ndarray:
        return samples.read()
