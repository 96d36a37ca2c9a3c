"""Settings of a training run, simulated or deployed."""

import math
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from defend_wire.codec import Codec
from road_task.settings import Names, TrainingSettings

MAY_CHANGE = frozenset(
    {"rounds", "round_timeout", "wait", "min_vehicles", "strict_gate"}
    | {"device", "precision", "engine", "workers"}
)
"""The settings in which a resumed run may differ from the stored one."""
FORMER: dict[str, Any] = {"calibrate": False, "precision": "float32", "recipe": "paper"}
"""What a run did that began before the setting existed, where that is not today's default."""


def split_cost(text: str) -> tuple[str, str, float]:
    """The true class, the predicted class and the cost in `water:dry=5`."""
    pair, _, number = text.rpartition("=")
    names = [name.strip() for name in pair.split(":")]
    try:
        cost = float(number)
    except ValueError:
        cost = math.nan
    if len(names) != 2 or not all(names) or not 0 < cost < math.inf:
        raise ValueError(
            f"{text!r} is not of the form TRUE:PREDICTED=COST with a cost above 0, "
            "such as water:dry=5"
        )
    return names[0], names[1], cost


def _check_costs(costs: tuple[str, ...]) -> tuple[str, ...]:
    for cost in costs:
        split_cost(cost)
    return costs


class RunSettings(TrainingSettings):
    """What the server does. The defaults are the paper's."""

    defense: str = Field(
        "defend",
        description="defend, defend-paper, fedavg, krum, tmean, median, foolsgold, flame, flare, "
        "lfighter, fltrust, oracle (simulated runs only) or a .py file.",
    )
    calibrate: bool | None = Field(
        None,
        description="Finish the model on the validation images before it is measured or shipped. "
        "Unset: on for the defence `defend`, and with a cost.",
    )
    cost: Annotated[Names, AfterValidator(_check_costs)] = Field(
        (),
        description="What an error costs where others cost 1: water:dry=5 makes the model slower "
        "to take water for dry. May be repeated.",
    )
    from_: Path | None = Field(
        None,
        description="A run folder or exported model to continue. It brings its model, image size "
        "and weights. Classes match by name.",
    )
    strict_gate: bool = Field(
        False, description="Hold a model for any loss, even a small one that chance can explain."
    )
    per_round: int = Field(20, ge=1, description="Clients asked to train in a round.")
    rounds: int = Field(60, ge=1, le=999_999, description="Rounds of training.")
    seed: int = Field(0, ge=0, lt=2**32, description="Fixes every random choice.")
    codec: Codec = Field(
        "compact",
        description="How models travel. compact: coded changes both ways. int8, int4: quantised "
        "updates and a float32 model. float32: exact.",
    )
    round_timeout: float | None = Field(
        None,
        gt=0,
        le=10**8,
        description="The longest that a round waits for replies: an hour, or no limit in a "
        "simulation. A deployed round ends sooner when only a few overdue vehicles are left.",
    )
    wait: float = Field(
        600, ge=0, description="Seconds to wait for enough clients before the run stops."
    )

    @model_validator(mode="after")
    def _check_cost_is_used(self) -> Self:
        if self.cost and self.calibrate is False:
            raise ValueError("a cost is applied by calibration; leave out --no-calibrate")
        return self

    @property
    def calibrates(self) -> bool:
        """Whether the model is calibrated."""
        if self.calibrate is None:
            return self.defense == "defend" or bool(self.cost)
        return self.calibrate
