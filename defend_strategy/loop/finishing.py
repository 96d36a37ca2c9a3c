"""Calibration for library users, whichever loop plays their rounds."""

import hashlib
from collections.abc import Mapping, Sequence

from defend_common.spelling import did_you_mean
from defend_strategy.calibration import Calibration, Costs
from defend_strategy.interface import Setup, SetupError, State
from defend_strategy.weights import Weights

NamedCosts = Mapping[tuple[int | str, int | str], float]
"""The cost of an error, by (true class, predicted class), each a name or a number."""


class Finisher:
    """Follows the global models, and makes the calibrated one on request.

    A round's model is taken in only when the next round starts from it, because a subclass or a
    wrapper may still change it after the defence has decided.
    """

    def __init__(self, setup: Setup, costs: NamedCosts) -> None:
        self._costs: Costs = {
            (_number(true, setup.classes), _number(predicted, setup.classes)): cost
            for (true, predicted), cost in costs.items()
        }
        self._average = Calibration(setup, self._costs).state()
        self._observed, self._finished = 0, ""

    def observe(self, setup: Setup, number: int, model: Weights) -> None:
        """Take in the model after round `number`, unless that has been done."""
        self._average, self._observed = self._including(setup, number, model).state(), number

    def finish(self, setup: Setup, number: int, model: Weights) -> Weights:
        """The calibrated form of the model after round `number`."""
        finished = self._including(setup, number, model).finish(model)
        self._finished = digest(finished)
        return finished

    def made(self, model: Weights) -> bool:
        """Whether `model` is what `finish` last returned."""
        return bool(self._finished) and digest(model) == self._finished

    def forget(self, number: int) -> None:
        """Start the average anew after round `number`, for a model of another origin."""
        self.restore(State({"average": {}, "observed": number, "finished": ""}))

    def state(self) -> State:
        """What `restore` needs to continue exactly."""
        values = {"observed": self._observed, "finished": self._finished}
        return State(values | {"average": self._average.values}, self._average.arrays)

    def restore(self, state: State) -> None:
        """Continue from `state`."""
        self._average = State(state.values["average"], state.arrays)
        self._observed, self._finished = state.values["observed"], state.values["finished"]

    def _including(self, setup: Setup, number: int, model: Weights) -> Calibration:
        calibration = Calibration(setup, self._costs)
        calibration.restore(self._average)
        if number > self._observed:
            calibration.observe(model)
        return calibration


def digest(model: Weights) -> str:
    """A hash of a model's values."""
    result = hashlib.sha256()
    for array in model.values():
        result.update(array.tobytes())
    return result.hexdigest()


def _number(name: int | str, classes: Sequence[str]) -> int:
    if str(name) in classes:
        return classes.index(str(name))
    if isinstance(name, str):
        raise SetupError(f"costs names the unknown class {name!r}{did_you_mean(name, classes)}")
    return name
