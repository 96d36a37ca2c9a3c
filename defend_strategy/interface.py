"""What a defence is given, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar

import numpy as np

from defend_common.errors import InputError
from defend_strategy.ratings import Ratings
from defend_strategy.weights import Weights


class SetupError(InputError):
    """A defence cannot work with what it was given. The message says what is required."""


class Status(StrEnum):
    """What became of a client's turn in a round."""

    ACCEPTED = "accepted"
    DROPPED = "dropped"  # left out of the model, with no penalty
    STRUCK = "struck"  # left out, and the rating fell
    EXCLUDED = "excluded"  # left out, and the client is now blacklisted
    EMPTY = "empty"  # the client has no data
    INVALID = "invalid"  # the reply failed a check
    MISSING = "missing"  # late, offline or failed


@dataclass(frozen=True)
class Verdict:
    """The outcome for one client in one round, with the figures behind it."""

    status: Status
    reason: str
    rating: float | None = None
    evidence: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Setup:
    """All that a defence may know besides the updates."""

    labels: np.ndarray
    """The class number of each validation sample."""
    logits: Callable[[Weights], np.ndarray]
    """The validation logits (samples x classes) under the given weights."""
    classes: tuple[str, ...]
    features: Callable[[Weights], np.ndarray] | None = None
    """The input of the output layer for each validation sample."""
    train: Callable[[Weights, int], Weights] | None = None
    """A client's local training, on the validation set, from weights and a seed."""
    hazard: Sequence[int] | None = None
    """A rank for each class, larger for more dangerous ones."""
    output_layer: str | None = None
    seed: int = 0
    workers: int = 1
    """How many threads may call `logits` at once."""
    statistics: frozenset[str] = frozenset()
    """Arrays that are measured and not trained, besides those that `is_statistic` knows by name."""
    views: Sequence[Callable[[Weights], np.ndarray]] = ()
    """Each is like `logits`, with the samples as another sensor would record them."""


@dataclass(frozen=True)
class Round:
    """The model that was sent out, and the checked models that came back, in a fixed order."""

    number: int
    model: Weights
    clients: Sequence[str]
    updates: Sequence[Weights]
    aggregate: Callable[[Mapping[str, Weights]], Weights] | None = None
    """Turns the updates that pass, by client, into the next model. Unset: their mean.

    It may have state, as FedAdam has, so a defence calls it at most once.
    """


@dataclass(frozen=True)
class Decision:
    """The next global model, and a verdict for each client."""

    model: Weights
    verdicts: dict[str, Verdict]
    pairs: Sequence[tuple[int, int]] = ()
    """The suspected (source, target) classes."""
    rolled_back: bool = False
    analysis: Mapping[str, Any] = field(default_factory=dict)
    """Figures of the round for reports, as JSON values."""


@dataclass(frozen=True)
class State:
    """What a defence remembers between rounds: JSON values and arrays."""

    values: dict[str, Any] = field(default_factory=dict)
    arrays: Weights = field(default_factory=dict)


class Defence(ABC):
    """A rule that turns a round's updates into the next model. Subclasses write `decide`.

    All that must outlast a restart goes into `ratings` or `memory`, which are checkpointed.
    """

    least_validation: ClassVar[int] = 0
    """The validation samples that it needs of each class."""
    reads_neurons: ClassVar[bool] = False
    """Whether it needs the output layer, which is then looked for before training starts."""

    def __init__(self, setup: Setup) -> None:
        counts = np.bincount(setup.labels, minlength=len(setup.classes))
        if short := [
            f"{name!r} has {count}"
            for name, count in zip(setup.classes, counts, strict=True)
            if count < self.least_validation
        ]:
            raise SetupError(
                f"this defence needs at least {self.least_validation} validation samples of each "
                f"class, but {', '.join(short)}; add samples or leave the class out"
            )
        self.setup = setup
        self.ratings = Ratings()
        self.memory = State()

    @abstractmethod
    def decide(self, round_: Round) -> Decision:
        """Judge one round, which has at least one update."""

    def reinstate(self, client: str) -> None:
        """Take a client off the blacklist and forget what stood against it."""
        self.ratings.reset(client)

    def state(self) -> State:
        """What `restore` needs to continue exactly."""
        values = {"ratings": self.ratings.state(), "memory": self.memory.values}
        return State(values, self.memory.arrays)

    def restore(self, state: State) -> None:
        """Continue from `state`."""
        self.ratings.restore(state.values["ratings"])
        self.memory = State(dict(state.values["memory"]), dict(state.arrays))

    def rate(self, client: str, poisoned: bool, reason: str, **evidence: float) -> Verdict:
        """Lines 25 to 34 of Algorithm 1 for one client: reward it or strike it."""
        rating = self.ratings.update(client, poisoned)
        if not poisoned:
            return Verdict(Status.ACCEPTED, reason, rating, evidence)
        status = Status.EXCLUDED if client in self.ratings.blacklist else Status.STRUCK
        return Verdict(status, reason, rating, evidence)


def keep_or_drop(
    clients: Sequence[str], kept: Collection[int], why_kept: str, why_dropped: str = ""
) -> dict[str, Verdict]:
    """Verdicts of a defence that rates nobody, from the positions of the updates that it used."""
    accepted, dropped = Verdict(Status.ACCEPTED, why_kept), Verdict(Status.DROPPED, why_dropped)
    return {client: accepted if at in kept else dropped for at, client in enumerate(clients)}
