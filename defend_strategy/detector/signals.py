"""Signs that an update learnt from images of one class under the label of another.

Each signal is an array of updates x source class x target class. An honest client with skewed
labels can raise any one of them, but seldom all.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from defend_strategy.weights import Weights

CENTRE = 0.4
"""The quantile of the trusted updates that counts as zero."""
SMOOTHING = 0.7
WEIGHTS = {"pull": 1, "lost separation": 1, "misplaced gain": 1, "implied labels": 1, "neurons": 2}
_TINY = 1e-12


@dataclass(frozen=True)
class Signals:
    """The signals of a round's updates."""

    by_name: dict[str, np.ndarray]
    blurring: np.ndarray
    """Where an update draws two classes together. One that parts them flips neither way."""


def measure(
    labels: np.ndarray,
    logits: np.ndarray,
    shifts: np.ndarray,
    features: np.ndarray,
    changes: np.ndarray,
) -> Signals:
    """Measure each update on the validation set.

    `shifts` (updates x samples x classes) are its changes to the logits, and `changes` (updates x
    classes x parameters) those to the output neurons, whose input is `features`.
    """
    members = (labels == np.arange(shifts.shape[-1])[:, None]).astype(float)
    means = members / members.sum(axis=1, keepdims=True)
    # Softmax ignores what all classes share.
    shifts = shifts - shifts.mean(axis=2, keepdims=True)
    changes = changes - changes.mean(axis=1, keepdims=True)
    beliefs = np.exp(logits - logits.max(axis=1, keepdims=True))
    beliefs /= beliefs.sum(axis=1, keepdims=True)
    taught = implied_by_logits(means, features, shifts)
    pull = _beyond_source(means @ shifts)
    by_name = {
        "pull": pull,
        "lost separation": pull + pull.swapaxes(1, 2),
        "misplaced gain": misplaced_gain(beliefs, shifts),
        "implied labels": taught,
        "neurons": implied_by_neurons(means, features, changes),
    }
    misled = _beyond_source(taught)
    return Signals(by_name, misled + misled.swapaxes(1, 2) > 0)


def misplaced_gain(beliefs: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """How much more the target's logit rose where the model sees the source than the target."""
    penalty = 1e-3 * np.square(beliefs).sum(axis=0).mean()
    gains = _solve(beliefs.T @ beliefs, penalty, beliefs.T) @ shifts
    return gains - np.einsum("utt->ut", gains)[:, None, :]


def implied_by_logits(means: np.ndarray, features: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """How much training the source's samples towards the target would explain the new logits.

    This is kernel ridge regression, solved in whichever of its two forms is smaller.
    """
    penalty = 2 * np.square(features).sum(axis=1).mean() + _TINY
    if len(features) <= features.shape[1]:
        return _solve(features @ features.T, penalty, means.T).T @ shifts
    fitted = features @ _solve(features.T @ features, penalty, features.T @ means.T)
    return (means - fitted.T) / penalty @ shifts


def implied_by_neurons(means: np.ndarray, features: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """How much of the source's mean feature went into the target's neuron."""
    centres = means @ features
    penalty = 1e-3 * np.square(centres).sum(axis=1).mean() + _TINY
    return _solve(centres @ centres.T, penalty, centres) @ changes.swapaxes(1, 2)


def standardise(signals: np.ndarray, trusted: Sequence[bool], memory: Weights) -> np.ndarray:
    """Express signals (kinds x updates x source x target) in spreads of the honest updates.

    Poison only raises a signal, so centre and spread come from the lower side of the trusted
    updates, and need no honest majority. Half of a pair's variance is that of all pairs, lest a
    trifle stand out on a pair that nobody confuses. Variances are smoothed through `memory`.
    """
    reference = signals[:, trusted] if sum(trusted) >= 5 else signals
    count, pairs = reference.shape[1], ~np.eye(signals.shape[-1], dtype=bool)
    centre = np.quantile(reference, CENTRE, axis=1, keepdims=True)
    variance = (np.minimum(reference - centre, 0) ** 2).sum(axis=1) / max(CENTRE * count - 1, 0.5)
    variance = SMOOTHING * memory.get("variance", variance) + (1 - SMOOTHING) * variance
    memory["variance"] = variance
    shared = variance[:, pairs].mean(axis=1)[:, None, None]
    spread = np.sqrt((variance + shared) / 2)[:, None]
    return np.divide(signals - centre, spread, np.zeros_like(signals), where=spread > 0) * pairs


def _beyond_source(values: np.ndarray) -> np.ndarray:
    return values - np.einsum("uss->us", values)[:, :, None]


def _solve(products: np.ndarray, penalty: float, targets: np.ndarray) -> np.ndarray:
    return np.linalg.solve(products + penalty * np.eye(len(products)), targets)
