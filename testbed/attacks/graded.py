"""Attackers of every strength."""

import math
from copy import copy

import numpy as np

from testbed.attack import Attack

WEAKEST = 0.15


class Graded(Attack):
    """Attackers flip from 15 to 100% of their source images, so no gap parts them from others."""

    share = 1.0

    def member(self, rank: int, size: int) -> Attack:
        member = copy(self)
        member.share = 1 - (1 - WEAKEST) * rank / max(1, size - 1)
        return member

    def chosen(self, sources: np.ndarray) -> np.ndarray:
        return sources[: math.ceil(round(self.share * len(sources), 6))]
