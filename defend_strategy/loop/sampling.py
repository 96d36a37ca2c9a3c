"""Choosing the clients of a round."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Sampling:
    """How many clients a round takes, and how long it waits for them to come online."""

    fraction: float = 1.0
    """The share of the online clients in a cohort."""
    at_least: int = 2
    """The size of a cohort if the share gives fewer. It is smaller only if fewer are eligible."""
    first_online: int = 2
    """The clients, blacklisted or not, that must be online before the first round."""
    min_replies: int = 2
    wait: float = 600.0
    seed: int = 0

    def cohort(self, online: list[str], left_out: Collection[str], *draw: int) -> list[str]:
        """Line 3 of Algorithm 1. The order ignores who is left out, so defences share cohorts."""
        order = np.random.default_rng([self.seed, *draw]).permutation(len(online))
        eligible = [online[at] for at in order if online[at] not in left_out]
        return sorted(eligible[: max(self.at_least, int(self.fraction * len(online)))])
