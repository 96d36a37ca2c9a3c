"""Settings of a simulated fleet."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from road_task.data.settings import DataSettings
from road_task.settings import Names
from server.settings import RunSettings


def _check_flips(flips: tuple[str, ...]) -> tuple[str, ...]:
    for flip in flips:
        if flip.count(":") != 1 or not all(part.strip() for part in flip.split(":")):
            raise ValueError(f"{flip!r} is not of the form SOURCE:TARGET, such as water:dry")
    return flips


class FleetSettings(RunSettings, DataSettings):
    """The clients, their data and their attack. The defaults are the paper's."""

    clients: int = Field(100, ge=1, le=1_000_000, description="Clients in the fleet.")
    alpha: float = Field(1.0, gt=0, description="Dirichlet parameter: lower is more label skew.")
    samples_per_client: int | None = Field(
        None, ge=1, description="Draw this many images for each client, with replacement."
    )
    label_noise: float = Field(
        0.0, ge=0, le=1, description="The share of every client's labels that is wrong at random."
    )
    malicious: float = Field(0.3, ge=0, le=1, description="The share of clients that attack.")
    flip: Annotated[Names, AfterValidator(_check_flips)] = Field(
        (), description="An attacked pair, SOURCE:TARGET. May be repeated. Unset: the task's."
    )
    attack: str = Field(
        "flip",
        description="flip, changing-pair, two-pairs, half, intermittent, sleeper, frozen-head, "
        "scaled or a .py file.",
    )


class SimulationSettings(FleetSettings):
    """A fleet, and the engine that simulates it. Results do not depend on the engine."""

    engine: Literal["local", "flower"] = Field(
        "local", description="Threads of this process, or Flower's simulation runtime on Ray."
    )
    workers: int | None = Field(
        None, ge=1, le=1024, description="Clients that train at once. Unset: suits the hardware."
    )
