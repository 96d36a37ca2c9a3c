"""What the default defence remembers between rounds, besides the ratings."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from defend_strategy.detector.config import DetectorConfig
from defend_strategy.interface import SetupError, State

VERSION = 2
MAX_CLIENTS, MAX_PAIRS = 2000, 132
"""The size of the table, which holds every pair of up to 12 classes. Ratings have no limit."""


@dataclass(frozen=True)
class DetectorState:
    """A table of mean scores, with a row for each client and a column for each watched pair."""

    clients: tuple[str, ...]
    """In the order of their last turns."""
    pairs: np.ndarray
    """Each column's pair, as source * classes + target."""
    mean_scores: np.ndarray
    turns: np.ndarray
    """The number of scores behind each mean."""
    reference_length: np.ndarray
    """The longest median length of a round's updates so far."""

    @classmethod
    def empty(cls) -> "DetectorState":
        table = np.zeros((0, 0), np.float32)
        return cls((), np.zeros(0, np.int64), table, table, np.zeros(2))

    @classmethod
    def load(cls, stored: State) -> "DetectorState":
        """The state that `dump` gave. Version 1 scored otherwise, so its scores are left behind."""
        values, arrays = stored.values, stored.arrays
        if (version := values.get("version", 1)) == 1:
            return cls.empty()
        if version != VERSION:
            raise SetupError(f"the defence's state has version {version}; upgrade to read it")
        return cls(tuple(values["clients"]), **arrays)

    def dump(self) -> State:
        arrays = {name: value for name, value in vars(self).items() if name != "clients"}
        return State({"version": VERSION, "clients": list(self.clients)}, arrays)

    def watching(self, classes: int, scores: Iterable[np.ndarray]) -> "DetectorState":
        """With a column for each of the pairs that stand highest, in the table or in this round.

        `scores` (source x target, of each update) are read only if there are too many pairs.
        """
        pairs = np.flatnonzero(~np.eye(classes, dtype=bool))
        if len(pairs) > MAX_PAIRS:
            heights = reduce(np.maximum, scores).ravel()
            # A pair that is watched keeps its place against one that is only as high.
            heights[self.pairs] += self.mean_scores.max(axis=0, initial=0) + 1e-6
            pairs = np.sort(pairs[np.argpartition(-heights[pairs], MAX_PAIRS)[:MAX_PAIRS]])
        _, new, old = np.intersect1d(pairs, self.pairs, return_indices=True)
        means, turns = np.zeros((2, len(self.clients), len(pairs)), np.float32)
        means[:, new], turns[:, new] = self.mean_scores[:, old], self.turns[:, old]
        return replace(self, pairs=pairs, mean_scores=means, turns=turns)

    def with_turns(
        self, clients: Sequence[str], scores: np.ndarray, scored: np.ndarray, config: DetectorConfig
    ) -> "DetectorState":
        """With a round's `scores` (clients x watched pairs) taken in where they were `scored`.

        Those clients have the last rows, in their order. A mean starts from one score of zero:
        an honest client's first scores can be high, and fall as the model learns its images.
        """
        rows = {client: at for at, client in enumerate(self.clients)}
        taken = [rows.pop(client, -1) for client in clients]
        others = list(rows)[max(0, len(rows) + len(clients) - MAX_CLIENTS) :]
        order = [*(rows[client] for client in others), *taken]
        # The added row of zeros is that of every new client.
        means, turns = (np.pad(t, ((0, 1), (0, 0)))[order] for t in (self.mean_scores, self.turns))
        own = slice(len(others), None)
        turns[own] += scored
        means[own] += (
            scored * (scores - means[own]) / np.minimum(turns[own] + 1, config.memory_turns)
        )
        return replace(self, clients=(*others, *clients), mean_scores=means, turns=turns)

    def without(self, clients: Collection[str]) -> "DetectorState":
        rows = [at for at, client in enumerate(self.clients) if client not in clients]
        kept = tuple(self.clients[at] for at in rows)
        return replace(
            self, clients=kept, mean_scores=self.mean_scores[rows], turns=self.turns[rows]
        )
