"""What the Strategy keeps from round to round: the latest model, and all that it has learnt."""

import os
from collections.abc import Callable
from dataclasses import replace

from defend_strategy.interface import Defence, Setup, SetupError, State
from defend_strategy.loop.checkpoint import read_states, write_states
from defend_strategy.loop.classifier import Classifier
from defend_strategy.loop.finishing import Finisher, NamedCosts, digest
from defend_strategy.loop.log import log
from defend_strategy.loop.rounds import Rounds
from defend_strategy.neurons import find_output_layer
from defend_strategy.weights import Weights


class Campaign:
    """Follows the global model across calls of `start`, and across `save` and `load`."""

    def __init__(
        self,
        classifier: Classifier,
        rounds: Rounds,
        make_defence: Callable[[Setup], Defence],
        setup: Setup,
        costs: NamedCosts,
    ) -> None:
        self._classifier, self._rounds, self._make_defence = classifier, rounds, make_defence
        self.setup, self._finisher = setup, Finisher(setup, costs)
        self.rounds_done = 0
        self.latest: Weights = {}
        """The global model after the latest round, not calibrated."""

    def prepare(self, model: Weights) -> Weights:
        """Get to know a new model, and fail on a wrong set-up before any client trains."""
        rounds, classifier = self._rounds, self._classifier
        if rounds.layout.fits(model):
            return model
        classifier.inspect(model, untrained=not self.rounds_done)
        if (statistics := classifier.layout.statistics) != self.setup.statistics:
            log.info("BatchNorm statistics: arrays %s", [n for n in model if n in statistics])
            self.setup, state = replace(self.setup, statistics=statistics), rounds.defence.state()
            rounds.defence = self._make_defence(self.setup)
            rounds.defence.restore(state)
        if rounds.defence.reads_neurons or self.setup.output_layer:
            find_output_layer(self._variable(model), self.setup)
        rounds.layout = classifier.layout
        return model

    def starting_point(self, model: Weights) -> Weights:
        """Training goes on from the trained model, if it is handed back the calibrated one."""
        variable = self._variable(self.prepare(model))
        if self.latest and self._finisher.made(variable):
            return self.latest
        if self.latest and digest(variable) != digest(self._variable(self.latest)):
            self._finisher.forget(self.rounds_done)
        return model

    def observe(self, model: Weights) -> None:
        """Take the model that the next round starts from into calibration's average."""
        self._finisher.observe(self.setup, self.rounds_done, self._variable(model))

    def calibrated(self, model: Weights) -> Weights:
        variable = self._variable(self.prepare(model))
        finished = self._finisher.finish(self.setup, self.rounds_done, variable)
        return self._rounds.layout.with_constants(finished)

    def save(self, path: str | os.PathLike[str]) -> None:
        states = {
            "strategy": State({"rounds": self.rounds_done, **self._identity()}, self.latest),
            "defence": self._rounds.defence.state(),
            "calibration": self._finisher.state(),
            "wrapped": self._rounds.wrapped.state() if self._rounds.wrapped else State(),
        }
        write_states(path, states)

    def load(self, path: str | os.PathLike[str]) -> None:
        own = (states := read_states(path))["strategy"]
        for key, value in self._identity().items():
            if (saved := own.values[key]) != value:
                raise SetupError(f"{os.fspath(path)} was saved with {key} {saved}, not {value}")
        self.rounds_done, self.latest = own.values["rounds"], own.arrays
        self._rounds.defence.restore(states["defence"])
        self._finisher.restore(states["calibration"])
        if self._rounds.wrapped:
            self._rounds.wrapped.restore(states["wrapped"])

    def _variable(self, model: Weights) -> Weights:
        return self._classifier.layout.without_constants(model)

    def _identity(self) -> dict[str, object]:
        """What a saved state must agree with."""
        wrapped = self._rounds.wrapped
        return {
            "defence": type(self._rounds.defence).__name__,
            "classes": list(self.setup.classes),
            "strategy": type(wrapped.strategy).__name__ if wrapped else None,
        }
