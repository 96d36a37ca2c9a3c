"""Whether the clients that stand high on one pair are attackers, or just the top of the honest."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from defend_strategy.clustering import gmm_clusters

PROBABLE, CERTAIN = 3.8, 5.0
"""The evidence for an attack: the gap, plus a bonus for a high group that harms validation."""
FOR_HARM, MOST_FOR_HARM = 5, 1.5
LEAST_GAP = 3.0
"""Label skew alone gives about this gap."""
BENEFIT = -0.03
"""A group whose updates help the validation loss this much is no longer held to be attacking."""
# In spreads of the honest updates.
LEAST_HEIGHT, LOWEST_FENCE = 1.5, 2.0
# In spreads of the honest clients' standings.
LEAST_CUT, LEAST_FENCE, MOST_FENCE = 1.2, 3.0, 4.5
# In mean squares of the distance between a client's images and the fleet's.
MOST_DISPLACED, CHANCE, FURTHEST = 0.4, 1.5, 3.0


@dataclass(frozen=True)
class Finding:
    """A group of clients stands apart on one pair, further than label skew can explain."""

    gap: float
    """The distance between the group and the rest, in spreads of the rest."""
    certain: bool
    """Whether it is enough for strikes. If not, the attack is probable, and updates are dropped."""
    cut: float
    """The score above which an update is dropped."""
    fence: float
    """The score above which a client belongs to the group."""


class Split(NamedTuple):
    """The clients' standings on one pair, cut in two."""

    gap: float
    centre: float
    spread: float
    height: float

    @classmethod
    def at(cls, ordered: np.ndarray, count: int) -> "Split":
        lower, upper = ordered[:count], ordered[count:]
        # A few clients can be alike by chance, and among many, chance sets a few far apart.
        spread = math.hypot(lower.std(), max(0.25, 1.8 / math.sqrt(count)))
        chance = 4 * math.log(len(ordered) / 4) / len(upper)
        centre, height = float(lower.mean()), float(upper.mean())
        return cls((height - centre) / spread - chance, centre, spread, height)


def examine(
    standings: np.ndarray, inputs: np.ndarray, harm: float, seed: int, before: Finding | None = None
) -> Finding | None:
    """Look for a group among the `standings` on one pair. `inputs` has a row for each client.

    `harm` is what the pair's high scorers usually add to the validation loss. An attack is
    certain only if it was at least probable `before`, and then stays so while it is probable.
    """
    upheld = before is not None and before.certain
    if len(standings) < 4 or harm <= (BENEFIT if upheld else 0):
        return None
    gap, centre, spread, height = best_split(standings)
    midway = (centre + height) / 2
    if height < LEAST_HEIGHT or sees_other_images(inputs[standings > midway]):
        return None
    evidence = gap + min(FOR_HARM * harm * height, MOST_FOR_HARM)
    if gap < LEAST_GAP or evidence < PROBABLE:
        return None
    fence = float(np.clip(midway, centre + LEAST_FENCE * spread, centre + MOST_FENCE * spread))
    cut = float(
        np.clip(honest_component(standings, seed).max(), centre + LEAST_CUT * spread, fence)
    )
    fence = max(fence, LOWEST_FENCE)
    return Finding(gap, upheld or (before is not None and evidence >= CERTAIN), cut, fence)


def best_split(standings: np.ndarray) -> Split:
    """Cut where least variance is left within the parts, with a quarter or more in the lower one.

    One or two extreme attackers draw that cut above the others, so the rest is then cut again.
    """
    ordered, least = np.sort(standings), max(3, len(standings) / 4)
    splits, count = [], len(ordered)
    while count - 1 >= least and count >= len(ordered) - 2:
        below, part = np.arange(1, count), ordered[:count]
        between = np.cumsum(part - part.mean())[:-1] ** 2 / (below * below[::-1])
        count = int(below[np.where(below >= least, between, -1).argmax()])
        splits.append(Split.at(ordered, count))
    return max(splits)


def honest_component(standings: np.ndarray, seed: int) -> np.ndarray:
    """The standings in the lower of two Gaussian components."""
    marked = gmm_clusters(standings[:, None], seed)
    return min((part for part in (standings[marked], standings[~marked]) if len(part)), key=np.mean)


def sees_other_images(inputs: np.ndarray) -> bool:
    """Whether a group's images differ from the fleet's, by more than chance.

    Under BatchNorm, honest clients with a single class look like a group of flippers. But they
    have unusual images, whereas flippers have the usual images and unusual labels.
    """
    if not (count := len(inputs)):
        return False
    # Those with only the one class and those with only the other cancel out in the group's mean.
    # The cap keeps one extreme member from shielding the rest.
    each = np.square(inputs).sum(axis=1).clip(max=FURTHEST).mean()
    together = np.square(inputs.mean(axis=0)).sum()
    return bool(together - 2 / count > MOST_DISPLACED or each > 1 + CHANCE / count**0.5)
