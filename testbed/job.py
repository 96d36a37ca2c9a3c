"""A run of a simulated fleet: the server's job, measured against the truth."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from defend_common.files import write_json
from defend_strategy import defences, plugins
from defend_strategy.interface import Decision, Defence
from defend_strategy.loop.strategy import Defend
from defend_strategy.weights import Weights
from server.checkpoint import Checkpoint
from server.job import Job, Part, samples_sha256
from server.release_gate import ReleaseGate
from server.store import RunStore
from testbed.channel import SimulatedChannel
from testbed.oracle import Oracle
from testbed.scenario import Scenario

log = logging.getLogger("defend")
_NO_LIMIT = 10**8  # seconds; a busy machine must not change a simulation's result


def find_defence(name: str) -> type[Defence]:
    """The defence that a simulated run names."""
    return Oracle if name == "oracle" else plugins.find(name, defences, Defence, also=("oracle",))


class GroundTruth(Part):
    """Adds the test split and the attackers' names to a run's files. No defence sees either."""

    def __init__(self, job: Job, scenario: Scenario, truth: dict[str, Any]) -> None:
        self._job, self._scenario, self._truth = job, scenario, truth
        self.test = job.learner.prepare(scenario.data.test)

    def description(self) -> dict[str, Any]:
        data = self._scenario.data
        return {
            "data_sha256": samples_sha256([data.train, data.validation, data.test]),
            "synthetic": data.synthetic,
            "images": {split: len(vars(data)[split]) for split in ("train", "validation", "test")},
            "skipped": list(data.skipped),
        }

    def started(self, store: RunStore, strategy: Defend) -> None:
        write_json(store.path / "truth.json", self._truth)
        data, settings = self._scenario.data, self._scenario.settings
        log.info(
            "%s: %d %straining images of %d classes, %d clients, %d malicious",
            *(settings.defense, len(data.train), "synthetic " * data.synthetic, len(data.classes)),
            *(settings.clients, len(self._scenario.malicious)),
        )

    def measure(self, decision: Decision, finished: Weights) -> dict[str, Any]:
        return {"test": self._figures(finished)}

    def outcome(self, store: RunStore, strategy: Defend, last: Checkpoint) -> dict[str, Any]:
        malicious, excluded = self._truth["malicious"], strategy.blacklist
        attackers = {name for name, flipped in malicious.items() if flipped}
        finished = self._figures(last.finished)
        trained = self._figures(last.model) if self._job.settings.calibrates else finished
        return {
            **finished,
            "uncalibrated": trained,
            "attackers": len(attackers),
            "attackers_excluded": len(attackers & excluded),
            "honest_excluded": len(excluded - malicious.keys()),
            "revoked": 0,
            "synthetic": self._scenario.data.synthetic,
        }

    def _figures(self, model: Weights) -> dict[str, Any]:
        return self._job.figures(model, self.test, self._scenario.attack.pairs)


def scenario_job(scenario: Scenario, out: Path, resume: bool, truth: dict[str, Any]) -> Job:
    """The job of a scenario, whose attackers go by the names in `truth`."""
    settings, data, learner = scenario.settings, scenario.data, scenario.learner
    found = find_defence(settings.defense)
    names = frozenset(map(scenario.name, range(settings.clients)))
    job = Job(
        out,
        resume,
        settings,
        data.classes,
        data.hazard,
        learner,
        data.validation,
        SimulatedChannel(settings, data.classes, names),
        partial(Oracle, malicious=truth["malicious"]) if found is Oracle else found,
        first_online=settings.clients,
    )
    job.parts.append(GroundTruth(job, scenario, truth))
    return job


def simulated_job(scenario: Scenario, out: Path, resume: bool) -> Job:
    """The job of `defend simulate`."""
    job = scenario_job(scenario, out, resume, scenario.truth())
    job.default_timeout = _NO_LIMIT
    if job.settings.from_:
        job.parts.append(ReleaseGate(job, lambda _: scenario.data.test, "test", None))
    return job
