"""Evidence pooled over clients and rounds: which pairs are attacked, if any, and by whom."""

from collections.abc import Collection, Sequence

import numpy as np

from defend_strategy.detector.findings import Finding, examine
from defend_strategy.interface import State
from defend_strategy.validation import Pair, top_pairs

CLIENTS = 1000
"""The table holds the clients seen last, so that its cost does not grow with the fleet."""
TURNS = 4
"""A client's standing is the mean of about this many of its last scores."""
HIGHEST = 10.0
CANDIDATES = 6
UNUSUAL = 1.5
"""In mean squares of the distance between a client's images and the fleet's."""


class Standings:
    """Each client's mean score on each pair, kept in a defence's memory."""

    def __init__(self, memory: State, classes: int) -> None:
        self._memory, self._shape = memory, (-1, classes, classes)
        self._turns: dict[str, int] = dict(memory.values.get("turns", []))
        self.of: dict[str, np.ndarray] = dict(
            zip(self._turns, memory.arrays.get("standings", ()), strict=True)
        )
        self._inputs = dict(zip(self._turns, memory.arrays.get("inputs", ()), strict=True))

    @property
    def found(self) -> dict[Pair, Finding]:
        """The last findings."""
        return {(s, t): Finding(**found) for s, t, found in self._memory.values.get("found", [])}

    def add(self, clients: Sequence[str], scores: np.ndarray, inputs: np.ndarray) -> None:
        """Take in one round's scores (updates x source x target), and what the clients saw."""
        rows = zip(clients, scores.clip(-HIGHEST, HIGHEST), inputs, strict=True)
        for client, score, profile in rows:
            turns = self._turns[client] = self._turns.pop(client, 0) + 1
            for table, new in (self.of, score.astype("f")), (self._inputs, profile.astype("f")):
                old = table.pop(client, new)
                table[client] = old + (new - old) / min(turns, TURNS)
        self.forget(list(self.of)[: -max(CLIENTS, len(clients))])

    def forget(self, clients: Collection[str]) -> None:
        """Drop some clients' rows."""
        for client in self.of.keys() & clients:
            del self.of[client], self._turns[client], self._inputs[client]
        self._memory.values["turns"] = list(self._turns.items())
        self._memory.arrays["standings"] = np.array([*self.of.values()], "f").reshape(self._shape)
        self._memory.arrays["inputs"] = np.array([self._inputs[client] for client in self.of], "f")

    def is_unusual(self, client: str) -> bool:
        """Whether a client's images, and not only flipped labels, could explain a high standing."""
        return bool(np.square(self._inputs[client]).sum() > UNUSUAL)

    def leading(self) -> list[Pair]:
        """The pairs on which the top tenth of the clients stands highest, highest first."""
        table = self._memory.arrays["standings"]
        return top_pairs(np.sort(table, 0)[-max(1, len(table) // 10) :].mean(0), CANDIDATES)

    def findings(self, harms: np.ndarray, seed: int) -> dict[Pair, Finding]:
        """The attacked pairs, among the leading ones."""
        table, inputs = self._memory.arrays["standings"], self._memory.arrays["inputs"]
        known, found = self.found, dict[Pair, Finding]()
        for pair in self.leading():
            # A flip echoes on the pairs that share a class with it. Its group is no news there.
            rows = np.ones(len(table), bool)
            for other in (other for other in found if set(other) & set(pair)):
                rows &= table[:, *other] <= found[other].cut
            standings, harm = table[rows, *pair].astype(float), float(harms[pair])
            if finding := examine(standings, inputs[rows], harm, seed, known.get(pair)):
                found[pair] = finding
        self._memory.values["found"] = [(*pair, vars(f)) for pair, f in found.items()]
        return found

    def convicted(self, findings: dict[Pair, Finding]) -> set[str]:
        """The clients that stand beyond the fence of a finding."""
        return {
            client
            for client, standing in self.of.items()
            if any(f.certain and standing[pair] > f.fence for pair, f in findings.items())
        }
