"""The direction in which the output neurons favour a class, whatever the input.

Features share a large mean. A client that holds mostly one class moves that class's neuron along
it, which shifts a threshold. But one class's features are always a little longer than another's,
so the shift also widens or narrows their gap. Widening must not hide a flip, and narrowing, which
takes nothing back from the rest of the neurons, must not be taken for one.
"""

from collections.abc import Sequence

import numpy as np

from defend_strategy.detector.signals import Lean, class_means
from defend_strategy.interface import Setup
from defend_strategy.neurons import OutputLayer
from defend_strategy.weights import Weights


def find_lean(setup: Setup, layer: OutputLayer, model: Weights, updates: Sequence[Weights]) -> Lean:
    """From the validation features or, without them, from the updates and one more pass."""
    if setup.features:
        features = np.reshape(setup.features(model), (len(setup.labels), -1))
        direction = _unit(features.mean(axis=0, dtype=float))
        along = features @ direction
    else:
        direction = _main_direction(layer, model, updates)
        # A neuron that is set to a direction reads off the features along it.
        probe = np.zeros_like(layer.neurons(model))
        probe[0, :-1] = direction
        logits = setup.logits(layer.with_neurons(model, probe))
        along = logits[:, 0] - logits[:, 1]
    if abs(along.mean()) <= along.std():  # the features are centred, and the biases do the leaning
        direction = np.zeros_like(direction)
    return Lean(direction, class_means(setup.labels, along[:, None], len(setup.classes))[:, 0])


def _main_direction(layer: OutputLayer, model: Weights, updates: Sequence[Weights]) -> np.ndarray:
    """Where the neurons moved most, by power iteration from the longest change."""
    changes = np.concatenate([layer.neurons(update) - layer.neurons(model) for update in updates])
    changes = changes[:, :-1]
    direction = changes[np.vecdot(changes, changes).argmax()]
    for _ in range(5):
        direction = _unit(changes @ direction @ changes)
    return direction


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) or 1)
