"""Attacking just below what the default defence notices."""

from collections.abc import Callable

import numpy as np

from defend_strategy import defences, plugins
from defend_strategy.interface import Defence, Round, Setup, Status
from defend_strategy.weights import trained
from road_task.data.samples import Samples
from road_task.learner import OUTPUT_LAYER, Weights, logits
from testbed.attack import Attack, Turn

STRONGEST = 4.0
HALVINGS = 5
MOST_DECOYS = 7


class Adaptive(Attack):
    """Rehearses the round with the default defence, and sends the strongest poison that passes.

    The poison is the difference between its flipped and its honest update. The rehearsal has the
    group's images for a validation set, and the group's honest updates for the other clients'.
    """

    def update(self, turn: Turn) -> Weights:
        honest = turn.learner.train(turn.model, turn.samples, turn.seed)
        if (self.relabel(turn.samples.labels, turn.number) == turn.samples.labels).all():
            return honest
        flipped, passes = super().update(turn), self._rehearsal(turn)

        def poisoned(strength: float) -> Weights:
            names = trained(honest)
            return honest | {n: honest[n] + strength * (flipped[n] - honest[n]) for n in names}

        return poisoned(strongest(lambda strength: passes(poisoned(strength))))

    def _rehearsal(self, turn: Turn) -> Callable[[Weights], bool]:
        """A function that says whether the defence accepts an update."""
        learner, group = turn.learner, [samples for samples in turn.group() if len(samples)]
        defence: type[Defence] = plugins.find("defend", defences, Defence)
        validation = self._validation(group, turn.public, defence.least_validation)
        setup = Setup(
            validation.labels,
            lambda model: logits(learner, model, validation),
            tuple(map(str, range(self.classes))),
            features=lambda model: learner.features(model, validation),
            train=lambda model, seed: learner.train(model, validation, seed),
            output_layer=OUTPUT_LAYER,
            seed=turn.seed,
        )
        decoys = [learner.train(turn.model, samples, turn.seed) for samples in group[:MOST_DECOYS]]
        names = [*map(str, range(len(decoys))), "attacker"]

        def passes(update: Weights) -> bool:
            decision = defence(setup).decide(
                Round(turn.number, turn.model, names, [*decoys, update])
            )
            return decision.verdicts["attacker"].status == Status.ACCEPTED

        return passes

    def _validation(self, group: list[Samples], public: Samples, least: int) -> Samples:
        """Distinct images of the group, and public ones of a class of which it has too few."""
        owned = np.isin(public.rows, np.concatenate([samples.rows for samples in group]))
        chosen = []
        for label in range(self.classes):
            members = np.flatnonzero(public.labels == label)
            count = max(least, min(owned[members].sum(), self.settings.validation_per_class))
            chosen.append(np.resize(members[np.argsort(~owned[members], kind="stable")], count))
        return public.take(np.concatenate(chosen))


def strongest(passes: Callable[[float], bool]) -> float:
    """The greatest strength that passes, by bisection, or 0."""
    low, high = 0.0, STRONGEST
    if passes(high):
        return high
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if passes(middle) else (low, middle)
    return low
