"""Getting honest clients excluded."""

from collections.abc import Sequence

from road_task.learner import OUTPUT_LAYER, Weights
from testbed.attack import Attack, Pair, Turn, amplified, train_without

DECOY_EVERY = 3
CYCLE, QUIET_ROUNDS = 15, 5
QUIET_FACTOR, BAIT_FACTOR = 0.01, 3
OVERCONFIDENCE = 1.3


class Framing(Attack):
    """Every third attacker flips, so that the server suspects the pair. The others lay a bait.

    They tilt the model towards the source class and make it overconfident, with no false label.
    Honest training undoes both, and so looks like a flip. In the first five of every fifteen
    rounds they send almost nothing instead, so that honest updates look large and scattered.
    """

    def active(self, number: int) -> Sequence[Pair]:
        return []

    def member(self, rank: int, size: int) -> Attack:
        if rank % DECOY_EVERY == DECOY_EVERY - 1:
            return Attack(self.pairs, self.classes, self.settings)
        return self

    def update(self, turn: Turn) -> Weights:
        if (turn.number - 1) % CYCLE < QUIET_ROUNDS:
            return amplified(turn.model, super().update(turn), QUIET_FACTOR)
        targets = [target for _, target in self.pairs]
        tilted = train_without(targets, turn.learner, turn.model, turn.samples, turn.seed)
        bait = amplified(turn.model, tilted, BAIT_FACTOR)
        output = (f"{OUTPUT_LAYER}.weight", f"{OUTPUT_LAYER}.bias")
        return bait | {
            name: bait[name] + (OVERCONFIDENCE - 1) * turn.model[name] for name in output
        }
