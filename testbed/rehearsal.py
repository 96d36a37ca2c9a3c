"""The attackers' own copy of the server, on which they try an update before they send it."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from defend_strategy import defences, plugins
from defend_strategy.calibration import Calibration
from defend_strategy.interface import Defence, Round, Setup, Status
from defend_strategy.weights import mean
from road_task.data.samples import Samples
from road_task.learner import OUTPUT_LAYER, Weights, logits
from testbed.attack import Pair, Turn
from testbed.settings import FleetSettings

MOST_DECOYS = 3


def own_images(turn: Turn, classes: int, least: int, most: int) -> Samples:
    """Up to `most` distinct images of each class from the group; public ones fill up to `least`."""
    public = turn.public.take(np.random.default_rng(turn.seed).permutation(len(turn.public)))
    owned = np.isin(public.rows, np.concatenate([samples.rows for samples in turn.group()]))
    chosen = []
    for label in range(classes):
        members = np.flatnonzero(public.labels == label)
        count = max(least, min(owned[members].sum(), most))
        chosen.append(np.resize(members[np.argsort(~owned[members], kind="stable")], count))
    return public.take(np.concatenate(chosen))


class Rehearsal:
    """One round of the default defence, with no memory of earlier ones.

    The group's images are its validation set, and the group's honest updates stand for the other
    clients'. It knows neither the server's images nor what the server has learnt.
    """

    def __init__(self, turn: Turn, classes: int, settings: FleetSettings) -> None:
        self._turn, self._settings, learner = turn, settings, turn.learner
        self._defence: type[Defence] = plugins.find("defend", defences, Defence)
        images = own_images(
            turn, classes, self._defence.least_validation, settings.validation_per_class
        )
        self._setup = Setup(
            images.labels,
            lambda model: logits(learner, model, images),
            tuple(map(str, range(classes))),
            features=lambda model: learner.features(model, images),
            train=lambda model, seed: learner.train(model, images, seed),
            output_layer=OUTPUT_LAYER,
            seed=turn.seed,
        )
        decoys = [samples for samples in turn.group() if len(samples)][:MOST_DECOYS]
        self._decoys = [learner.train(turn.model, samples, turn.seed) for samples in decoys]

    def accepts(self, update: Weights) -> bool:
        """Whether the defence lets `update` into the model."""
        names = [*map(str, range(len(self._decoys))), "attacker"]
        round_ = Round(self._turn.number, self._turn.model, names, [*self._decoys, update])
        decision = self._defence(self._setup).decide(round_)
        accepted = decision.verdicts["attacker"].status == Status.ACCEPTED
        return accepted and not decision.rolled_back

    def harm(self, update: Weights, pairs: Sequence[Pair]) -> float:
        """The shipped model's mean belief in the targets on the sources, if all attackers agree."""
        share = self._settings.malicious
        model = mean([update, mean(self._decoys)], [share, 1 - share])
        if self._settings.calibrates:
            model = Calibration(self._setup).finish(model)
        beliefs, labels = softmax(self._setup.logits(model), axis=1), self._setup.labels
        return float(
            np.mean([beliefs[labels == source, target].mean() for source, target in pairs])
        )
