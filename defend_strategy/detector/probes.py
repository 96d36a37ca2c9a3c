"""Running models on the validation set, to see what each update does."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from defend_strategy.interface import Round, Setup
from defend_strategy.neurons import OutputLayer
from defend_strategy.weights import Weights, is_statistic, is_variance, step

SHARE = 0.2
"""The part of an update's change that is tried out. All of it would mostly show forgetting."""
PASSES = 8


def logit_shifts(setup: Setup, round_: Round, logits: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each update's change to the validation `logits`, to first order."""

    def shift(update: Weights, share: float) -> np.ndarray:
        tried = step(round_.model, [update], np.array([SHARE * share]))
        return (setup.logits(tried) - logits) / SHARE

    with ThreadPoolExecutor(setup.workers) as pool:
        each = pool.map if setup.workers > 1 else map
        return np.array(list(each(shift, round_.updates, shares)))


def input_profiles(round_: Round) -> np.ndarray:
    """How each client's images differ from the round's, by the first BatchNorm layer's means.

    The rows have a mean square length of one. They are empty for a model with no such layer.
    """
    names = [name for name in round_.model if is_statistic(name) and not is_variance(name)][:1]
    rows = np.array([np.ravel([u[name] for name in names]) for u in round_.updates], float)
    rows -= np.median(rows, axis=0)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    # Nobody may set the scale, or move the centre, with one huge value.
    limit = 3 * np.median(lengths)
    rows *= np.divide(limit, lengths, out=np.ones_like(lengths), where=lengths > limit)
    rows -= rows.mean(axis=0)
    return rows / (np.sqrt(np.square(rows).sum(axis=1).mean()) or 1)


def layer_input(
    setup: Setup, layer: OutputLayer, model: Weights, changes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The validation features, and the neurons' `changes`, in the same coordinates.

    Without a function for features, the logits reveal them: a neuron that is set to a direction
    reads off the features along it. The directions in which the clients moved most are enough.
    """
    if setup.features:
        features = np.asarray(setup.features(model), float)
        return np.column_stack([features, np.ones(len(features))]), changes
    moves, readers = changes.reshape(-1, changes.shape[-1]), changes.shape[1] - 1
    directions = np.linalg.svd(moves, full_matrices=False).Vh[: PASSES * readers]
    columns = []
    for start in range(0, len(directions), readers):
        part, neurons = directions[start : start + readers], np.zeros(changes.shape[1:])
        neurons[: len(part)] = part
        # The last neuron stays zero. It shows what a final log-softmax subtracts from all.
        read = setup.logits(layer.with_neurons(model, neurons))
        columns.append(read[:, : len(part)] - read[:, -1:])
    return np.hstack(columns, dtype=float), changes @ directions.T
