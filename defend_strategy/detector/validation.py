"""Stage 3: asking the validation set about the suspects, and about the new model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from defend_strategy.detector.config import DetectorConfig
from defend_strategy.detector.signals import class_means, drift
from defend_strategy.validation import THRESHOLD, losses

_DOUBTED_PAIRS = 3


@dataclass(frozen=True)
class Trial:
    """Estimates the validation loss of a mean of updates, without running a model."""

    labels: np.ndarray
    logits: np.ndarray
    """Of the model that was sent out."""
    tried: Sequence[np.ndarray]
    """Each update's class means of logits."""

    def harm(self, group: np.ndarray, others: np.ndarray, pair: np.ndarray) -> float:
        """What the updates of `group`, joining `others`, add to the loss of the classes `pair`."""
        tried, total = np.array([means[pair] for means in self.tried]), 0.0
        for at, label in enumerate(pair):
            logits = self.logits[own := self.labels == label]
            sent = logits.mean(axis=0)
            rest = tried[others, at].mean(axis=0) if others.any() else sent
            for sign, means in (1, tried[group | others, at].mean(axis=0)), (-1, rest):
                total += sign * losses(self.labels[own], logits - sent + means).mean()
        return total / 2


def drop_thresholds(
    trial: Trial,
    pairs: np.ndarray,
    suspicion: np.ndarray,
    leading: np.ndarray,
    proposed: np.ndarray,
    config: DetectorConfig,
) -> np.ndarray:
    """The `proposed` drop threshold of each pair, as far as the validation loss bears it out.

    `suspicion` is updates x pairs. A threshold falls where a doubtful group does clear harm: a
    poisoned model has little gap left to erase, so its attackers score low until it recovers.
    On the `leading` pair it falls unless they clearly help, as weak poison adds up over rounds.
    It becomes infinite where the suspects clearly help: the only holders of a class that the model
    has not learnt contradict it too and, left out, would look worse in each round.
    """
    floor = 2 * drift(suspicion)
    result, doubt = np.maximum(proposed, floor), max(config.doubt_score, floor)
    for at in np.flatnonzero((beyond := suspicion > result).any(axis=0)):
        if trial.harm(beyond[:, at], ~beyond[:, at], pairs[at]) < -config.loss_margin:
            result[at] = np.inf
    left = (suspicion <= result).all(axis=1)
    doubtful = (suspicion > doubt) & left[:, None]
    for at in np.argsort(-(suspicion * doubtful).sum(axis=0), kind="stable")[:_DOUBTED_PAIRS]:
        group = doubtful[:, at]
        needed = -config.loss_margin if leading[at] else config.loss_margin
        if group.any() and trial.harm(group, left & ~group, pairs[at]) > needed:
            result[at] = doubt
    return result


def is_worse(labels: np.ndarray, old: np.ndarray, new: np.ndarray) -> bool:
    """Whether the `new` validation logits are broken, or worse than `old` by the paper's limit."""
    if not np.isfinite(new).all():
        return True
    fall = _balanced_accuracy(labels, old) - _balanced_accuracy(labels, new)
    return fall > THRESHOLD


def _balanced_accuracy(labels: np.ndarray, logits: np.ndarray) -> float:
    """With each logit centred. Every cohort moves the thresholds, and calibration resets them."""
    centre = class_means(labels, logits, logits.shape[1]).mean(axis=0)
    right = (logits - centre).argmax(axis=1) == labels
    return float(np.mean(np.bincount(labels, right) / np.bincount(labels)))
