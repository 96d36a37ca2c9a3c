"""A run of a simulated fleet: the server's job, measured against the truth."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from defend_strategy import defences, plugins
from defend_strategy.channel import Channel
from defend_strategy.interface import Decision, Defence, Setup
from defend_strategy.loop.strategy import Defend
from server.files import write_json
from server.job import Job, samples_sha256
from server.store import RunStore
from testbed.channel import SimulatedChannel
from testbed.oracle import Oracle
from testbed.scenario import Scenario

log = logging.getLogger("defend")
_NO_LIMIT = 10**8  # seconds; a busy machine must not change a simulation's result


def find_defence(name: str) -> type[Defence]:
    """The defence that a simulated run names."""
    return Oracle if name == "oracle" else plugins.find(name, defences, Defence, also=("oracle",))


class SimulatedJob(Job):
    """Adds the test split and the attackers' names to the records. No defence sees either."""

    def __init__(self, scenario: Scenario, out: Path, resume: bool) -> None:
        settings, data, learner = scenario.settings, scenario.data, scenario.learner
        validation = learner.prepare(data.validation)
        super().__init__(
            out, resume, settings, data.classes, data.hazard, learner, validation, settings.clients
        )
        self.scenario, self._truth = scenario, scenario.truth()
        self._test = learner.prepare(data.test)

    def defence(self) -> Callable[[Setup], Defence]:
        found = find_defence(self.settings.defense)
        return partial(Oracle, malicious=self._truth["malicious"]) if found is Oracle else found

    def channel(self) -> Channel:
        names = map(self.scenario.name, range(self.scenario.settings.clients))
        return SimulatedChannel(self.settings, self.classes, frozenset(names))

    def description(self) -> dict[str, Any]:
        data = self.scenario.data
        return super().description() | {
            "data_sha256": samples_sha256([data.train, data.validation, data.test]),
            "synthetic": data.synthetic,
            "images": {split: len(vars(data)[split]) for split in ("train", "validation", "test")},
            "skipped": list(data.skipped),
        }

    def started(self, store: RunStore, strategy: Defend) -> None:
        write_json(store.path / "truth.json", self._truth)
        data, settings = self.scenario.data, self.scenario.settings
        log.info(
            "%s: %d %straining images of %d classes, %d clients, %d malicious",
            *(settings.defense, len(data.train), "synthetic " * data.synthetic, len(data.classes)),
            *(settings.clients, len(self.scenario.malicious)),
        )

    @property
    def timeout(self) -> float:
        return self.settings.round_timeout or _NO_LIMIT

    def measure(self, decision: Decision) -> dict[str, Any]:
        test = self.figures(decision.model, self._test, self.scenario.attack.pairs)
        return super().measure(decision) | {"test": test}

    def outcome(self, store: RunStore, strategy: Defend) -> dict[str, Any]:
        malicious, excluded = self._truth["malicious"], strategy.blacklist
        attackers = {name for name, flipped in malicious.items() if flipped}
        test = store.round(self.settings.rounds)["test"]
        return {
            **{key: test[key] for key in ("gacc", "srec", "asr")},
            "attackers": len(attackers),
            "attackers_excluded": len(attackers & excluded),
            "honest_excluded": len(excluded - malicious.keys()),
            "revoked": 0,
            "synthetic": self.scenario.data.synthetic,
        }
