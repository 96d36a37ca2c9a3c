"""Stage 1: what each update does to each pair of classes, in the logits and in the neurons.

Arrays over pairs are indexed [source, target]. The *gap* of a pair is how much more the model
prefers the source to the target on the source's validation samples than on the target's.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from defend_strategy.detector.config import DetectorConfig

MAX_LOGIT = 1e6
"""No working model gives more, and squares of much larger logits overflow."""


class Signals(NamedTuple):
    """One update's effect on every pair. Flipped labels raise the first three at once."""

    erased: np.ndarray
    """The share of the gap that it erases."""
    shift: np.ndarray
    """How far it moves the boundary into the source class, in gaps."""
    neurons: np.ndarray
    """The share of the difference between the two output neurons that it takes back."""
    blurred: np.ndarray
    """The share of the gap that is lost once the change in the classes' spread is allowed for."""


class Profile(NamedTuple):
    """A model's validation logits, by class (rows) and logit (columns)."""

    means: np.ndarray
    variances: np.ndarray
    """Of each logit less the class's own."""


class Lean(NamedTuple):
    """The direction that all features share, or zeros, and how far each class lies along it."""

    direction: np.ndarray
    class_lengths: np.ndarray


@dataclass(frozen=True)
class Baseline:
    """The model that was sent out, as the signals need it."""

    means: np.ndarray
    variances: np.ndarray
    units: np.ndarray
    """The gap that signals are shares of. Infinite where the model does not part the pair."""
    neurons: np.ndarray | None = None
    """The output neurons, with the bias last."""
    lean: Lean | None = None


def class_means(labels: np.ndarray, values: np.ndarray, classes: int) -> np.ndarray:
    """The mean of the rows of `values` in each class."""
    counts = np.bincount(labels, minlength=classes)
    sums = np.add.reduceat(values[np.argsort(labels, kind="stable")], counts.cumsum() - counts)
    return sums / counts[:, None].astype(np.float32)


def profile(labels: np.ndarray, logits: np.ndarray) -> Profile:
    """Reduce a model's validation `logits` to what the signals need."""
    classes = logits.shape[1]
    means = class_means(labels, logits := logits.astype(np.float32), classes)
    logits -= means[labels]
    logits -= logits[np.arange(len(labels)), labels][:, None]
    return Profile(means, class_means(labels, np.square(logits, out=logits), classes))


def baseline(
    labels: np.ndarray, logits: np.ndarray, tried: Collection[Profile], config: DetectorConfig
) -> Baseline:
    """Measure the gaps of the model's `logits`, and of the updates that were `tried`.

    A flip only narrows a gap. What the updates that favour the target widen it by is therefore the
    noise of honest training, and where that is large, to narrow the gap proves little.
    """
    sent = profile(labels, logits)
    sent_gaps, errors = gaps(sent.means), sent.variances / (np.bincount(labels)[:, None] - 1)
    parted = sent_gaps > config.min_separation * np.sqrt(errors + errors.T)
    units = np.where(parted, np.maximum(sent_gaps, config.min_gap), np.inf)
    widened, count = np.zeros_like(sent_gaps), np.zeros_like(sent_gaps)
    for change in (each.means - sent.means for each in tried):
        count += (towards := _midpoints(change) < 0)
        widened += towards * np.maximum(gaps(change), 0) ** 2
    noise = np.sqrt(2 * widened / np.maximum(count, 1))
    return Baseline(*sent, np.maximum(units, config.noise_gaps * noise))


def measure(sent: Baseline, update: Profile, neurons: np.ndarray | None) -> Signals:
    """The signals of an update with this profile and these output `neurons`."""
    means, sent_gaps = update.means, gaps(sent.means)
    erased = (sent_gaps - gaps(means)) / sent.units
    before, after = (each + each.T + 1e-6 for each in (sent.variances, update.variances))
    blurred = (sent_gaps - gaps(means) * np.sqrt(before / after)) / sent.units
    # Moving a boundary that leaned the other way back to the middle is no shift.
    moved = np.minimum(_midpoints(sent.means), 0) - _midpoints(means)
    # Nor is it one towards this target if a third class takes the source's samples.
    behind = means.max(axis=1, keepdims=True) - means
    shift = (moved - np.minimum(behind, behind.diagonal()[:, None])) / sent.units
    if sent.neurons is None or sent.lean is None or neurons is None:
        return Signals(erased, shift, erased, blurred)

    # The biases, and the weights along the lean, belong to the shift.
    (direction, class_lengths), old = sent.lean, sent.neurons[:, :-1]
    change, old = neurons[:, :-1] - old, old - np.outer(old @ direction, direction)
    widened = gaps(np.outer(class_lengths, change @ direction))
    erased = erased + np.maximum(widened, 0) / sent.units
    taken, whole = -gaps(change @ old.T), gaps(old @ old.T)
    share = np.divide(taken, whole, out=np.zeros_like(taken), where=whole > 0)
    return Signals(erased, shift, share * sent_gaps / sent.units, blurred)


def drift(values: np.ndarray) -> float:
    """What three updates in four reach on some pair (`values` are updates x pairs).

    Long local training of a deep network forgets classes, so that every update looks a little like
    a flip. Poison cannot raise this quantile without three quarters of the round.
    """
    return float(np.quantile(values.max(axis=1), 0.25, method="lower"))


def discounted(signals: Signals, config: DetectorConfig) -> Signals:
    """A round's `signals` (updates x pairs), less what the size of local steps explains.

    An update that overshoots by many gaps disturbs every pair, so it is scored as if it had stopped
    at the bound. Its blur still counts in full. Then drift is scaled to at most half an attack.
    """
    overshoot = np.maximum(signals.shift.max(axis=1, keepdims=True) / config.max_shift, 1)
    erased, shift, neurons = (each / overshoot for each in signals[:3])
    excess = max(2 * drift(erased) / config.attack_score, 1)
    return Signals(*(each / excess for each in (erased, shift, neurons, signals.blurred)))


def score(signals: Signals, config: DetectorConfig) -> np.ndarray:
    """The geometric mean of the signals: 0 for an update that erases nothing, at most 1."""
    erased = np.maximum(signals.erased, 0)
    least = config.min_support * erased
    shift = np.clip(signals.shift + least, 0, 1)
    neurons = np.clip(signals.neurons + least, 0, config.max_support * erased)
    return np.minimum(np.cbrt(erased * shift * neurons), 1)


def decisive(signals: Signals, classes: int, config: DetectorConfig) -> np.ndarray:
    """Where an update goes far enough to be a flip, and not merely a few wrong labels.

    The fewer the classes, the more of a flipper's training the flip is. Of two classes it has one
    label left. So has an honest client with only the target, whose hard samples can cost half the
    gap. A flipper takes back half of the neurons too, or goes a whole gap with some of them.
    """
    reach = np.maximum(signals.erased, signals.shift)
    if classes > 2:
        return reach > 1 / classes
    supported = signals.neurons > config.min_support * signals.erased
    return (np.minimum(reach, signals.neurons) > 1 / 2) | ((reach > 1) & supported)


def gaps(means: np.ndarray) -> np.ndarray:
    """Each pair's gap, from the class means of the logits."""
    return (margins := _margins(means)) + margins.T


def _margins(means: np.ndarray) -> np.ndarray:
    return means.diagonal()[:, None] - means


def _midpoints(means: np.ndarray) -> np.ndarray:
    """The preference for the source halfway between the two classes."""
    return ((margins := _margins(means)) - margins.T) / 2
