"""A simulated fleet: its data, who owns which images, and who attacks what."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from defend_common.spelling import plain
from defend_strategy import plugins
from defend_wire.records import Instruction
from road_task.data import rscd
from road_task.data.load import load
from road_task.data.names import class_number
from road_task.data.samples import Samples
from road_task.errors import TaskError
from road_task.learner import Learner, Weights, make_learner
from testbed import attacks
from testbed.attack import Attack, Pair, Turn
from testbed.ownership import deal, with_test_cameras
from testbed.settings import FleetSettings


class Scenario:
    """Follows from the settings alone, so every process and every defence gets the same one."""

    def __init__(self, settings: FleetSettings) -> None:
        self.settings = settings = _with_synthetic_task(settings)
        attack = plugins.find(settings.attack, attacks, Attack)
        self.data = data = with_test_cameras(settings, load(settings, settings.side, settings.seed))
        self.attack: Attack = attack(self._pairs(), len(data.classes), settings)
        self._names = settings.client_names()
        self._images, self._owned = deal(settings, data)
        order = np.random.default_rng([settings.seed, 2]).permutation(settings.clients)
        drawn = order[: int(settings.malicious * len(order) + 0.5)].tolist()
        self.attacks = {at: self.attack.member(rank, len(drawn)) for rank, at in enumerate(drawn)}
        """The attack of each malicious client."""
        self.malicious = frozenset(drawn)

    @cached_property
    def learner(self) -> Learner:
        return make_learner(self.settings, len(self.data.classes))

    @cached_property
    def train(self) -> Samples:
        """The images that the clients hold, prepared by the learner."""
        return self.learner.prepare(self._images)

    def name(self, index: int) -> str:
        """The name of a client."""
        return self._names[index]

    def samples(self, index: int, pool: Samples | None = None) -> Samples:
        """A client's part of `pool`, by default `train`, with label noise and without attack."""
        samples = (self.train if pool is None else pool).take(self._owned[index])
        if not self.settings.label_noise:
            return samples
        rng, classes = np.random.default_rng([self.settings.seed, 3, index]), len(self.data.classes)
        wrong = rng.random(len(samples)) < self.settings.label_noise
        shifts = wrong * rng.integers(1, classes, len(samples))
        return samples.relabel((samples.labels + shifts) % classes)

    def participant(self, index: int) -> "Client":
        return Client(self, index)

    def truth(self) -> dict[str, Any]:
        """The attacked pairs, and the most labels that each malicious client changes in a round."""
        numbers = range(1, self.settings.rounds + 1)
        members = {id(attack): attack for attack in self.attacks.values()}
        distinct = {
            key: {tuple(attack.active(number)): number for number in numbers}.values()
            for key, attack in members.items()
        }
        flipped = {}
        for index, attack in sorted(self.attacks.items()):
            labels = self.samples(index, self._images).labels
            changes = ((attack.relabel(labels, n) != labels).sum() for n in distinct[id(attack)])
            flipped[self.name(index)] = int(max(changes))
        return {"pairs": [list(pair) for pair in self.attack.pairs], "malicious": flipped}

    def _pairs(self) -> list[Pair]:
        settings, data = self.settings, self.data
        named = [flip.split(":") for flip in settings.flip] or (
            [list(data.flip)] if data.flip else []
        )
        pairs = [(class_number(s, data.classes), class_number(t, data.classes)) for s, t in named]
        if settings.malicious and not pairs:
            raise TaskError(
                "malicious clients need a pair to attack: give --flip SOURCE:TARGET, a --task or "
                f"--malicious 0. The classes are: {', '.join(data.classes)}"
            )
        if any(s == t for s, t in pairs) or len({s for s, _ in pairs}) < len(pairs):
            raise TaskError(
                "each flip needs a source of its own, and a target that differs from it"
            )
        return pairs


@dataclass(frozen=True)
class Client:
    """One simulated vehicle. It holds no model and no images of its own."""

    scenario: Scenario
    index: int

    @property
    def name(self) -> str:
        return self.scenario.name(self.index)

    def train(self, instruction: Instruction, model: Weights) -> Weights | None:
        scenario, samples = self.scenario, self.scenario.samples(self.index)
        if not len(samples):
            return None
        if self.index not in scenario.malicious:
            return scenario.learner.train(model, samples, instruction.seed)
        group = cache(lambda: [scenario.samples(index) for index in scenario.attacks])
        turn = Turn(
            instruction.round,
            model,
            samples,
            scenario.learner,
            instruction.seed,
            group,
            scenario.train,
        )
        return scenario.attacks[self.index].update(turn)


def _with_synthetic_task(settings: FleetSettings) -> FleetSettings:
    """Give synthetic data the task that has most of the named classes, or leave it all 27."""
    if settings.data or settings.task:
        return settings
    flipped = (name for flip in settings.flip for name in flip.split(":"))
    named = {plain(name) for name in (*settings.classes, *flipped)}
    classes = {name: task.classes for name, task in rscd.TASKS.items()} | {"": rscd.CLASSES}
    task = max(classes, key=lambda name: len(named.intersection(classes[name])))
    return settings.model_copy(update={"task": task or None})
