"""Taking out of the model what a convicted client's accepted updates did to it."""

from collections.abc import Callable, Collection

import numpy as np

from defend_strategy.interface import State
from defend_strategy.weights import Weights, trained

BYTES = 128 * 2**20
CLIENTS = 64
FADING = 0.9
"""Later training undoes part of an update, so each newer entry of a client outweighs the older."""
AMOUNTS = tuple(2.0**power for power in range(-5, 2))
_PREFIX = "ledger/"


class Ledger:
    """How far the accepted updates of the most doubtful clients drew the model from the others."""

    def __init__(self, memory: State, model: Weights) -> None:
        self._arrays = memory.arrays
        self._doubts: dict[str, float] = memory.values.setdefault("ledger", {})
        self._names = trained(model)
        size = 4 * sum(model[name].size for name in self._names)
        self._room = min(CLIENTS, max(1, BYTES // size))

    def enter(
        self, client: str, doubt: float, update: Weights, share: float, mean: Weights
    ) -> None:
        """Note that `update` had `share` in the round's `mean`, if its client is worth a place."""
        if client not in self._doubts and len(self._doubts) >= self._room:
            least = min(self._doubts, key=lambda name: (self._doubts[name], name))
            if self._doubts[least] >= doubt:
                return
            self._remove(least)
        # What the update has in common with the others is learning, and is to stay.
        excess = np.concatenate([(update[n] - mean[n]).ravel() for n in self._names], dtype="f")
        old = self._arrays.get(_PREFIX + client, 0)
        self._doubts[client], self._arrays[_PREFIX + client] = doubt, FADING * old + share * excess

    def repair(
        self, model: Weights, convicted: Collection[str], loss: Callable[[Weights], float]
    ) -> tuple[Weights, list[str]]:
        """Subtract the entries of the convicted. Also returns whose were subtracted.

        Honest clients have pushed back by an unknown amount, so the validation loss chooses how
        much to subtract, and nothing is subtracted that makes the model worse.
        """
        clients = sorted(client for client in self._doubts if client in convicted)
        if not clients:
            return model, []
        harm = np.sum([self._remove(client) for client in clients], axis=0)
        parts = np.split(harm, np.cumsum([model[name].size for name in self._names])[:-1])
        best, lowest = model, loss(model)
        for amount in AMOUNTS:
            mended = dict(model)
            for name, part in zip(self._names, parts, strict=True):
                old = model[name]
                mended[name] = (old - amount * part.reshape(old.shape)).astype(old.dtype)
            if (value := loss(mended)) < lowest:
                best, lowest = mended, value
        return best, [] if best is model else clients

    def _remove(self, client: str) -> np.ndarray:
        del self._doubts[client]
        return self._arrays.pop(_PREFIX + client)
