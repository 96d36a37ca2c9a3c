"""Settings of a simulated fleet."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from road_task.data.settings import DataSettings
from road_task.data.vehicles import vehicle_names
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
    partition: Literal["dirichlet", "drives", "regions", "folders"] = Field(
        "dirichlet",
        description="Who holds which images: one pool with label skew, two RSCD drives each, "
        "one or two looks of each class, or the folders DATA/vehicles/NAME.",
    )
    alpha: float = Field(1.0, gt=0, description="Dirichlet parameter: lower is more label skew.")
    samples_per_client: int | None = Field(
        None, ge=1, description="Draw this many images for each client, with replacement."
    )
    rare_class: str | None = Field(
        None, min_length=1, description="A class that only some clients see."
    )
    rare_share: float = Field(
        0.3, gt=0, le=1, description="The share of clients that see the rare class."
    )
    night: float = Field(0.0, ge=0, le=1, description="The share of clients that drive at night.")
    blur: float = Field(0.0, ge=0, le=1, description="The share of clients with a blurred camera.")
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
        "scaled, boundary, graded, omit, adaptive, framing or a .py file.",
    )

    @model_validator(mode="before")
    @classmethod
    def _count_vehicle_folders(cls, values: Any) -> Any:
        if not (isinstance(values, dict) and values.get("partition") == "folders"):
            return values
        if not isinstance(values.get("data"), str | Path):
            raise ValueError("--partition folders needs --data")
        count = len(vehicle_names(Path(values["data"])))
        if str(values.get("clients", count)) != str(count):
            raise ValueError(
                f"clients is {values['clients']}, but {values['data']} holds {count} vehicles; "
                "--partition folders needs no --clients"
            )
        return values | {"clients": count}

    @model_validator(mode="after")
    def _check_fleet(self) -> Self:
        if self.night + self.blur > 1:
            raise ValueError("a client has one camera, so --night and --blur add up to at most 1")
        if self.partition == "drives" and self.data is None:
            raise ValueError("--partition drives needs --data with RSCD's file names")
        return self

    def client_names(self) -> list[str]:
        """The name of each client."""
        if self.partition == "folders" and self.data:
            return vehicle_names(self.data)
        return [f"v{index:0{len(str(self.clients - 1))}d}" for index in range(self.clients)]


class SimulationSettings(FleetSettings):
    """A fleet, and the engine that simulates it. Results do not depend on the engine."""

    engine: Literal["local", "flower"] = Field(
        "local", description="Threads of this process, or Flower's simulation runtime on Ray."
    )
    workers: int | None = Field(
        None, ge=1, le=1024, description="Clients that train at once. Unset: suits the hardware."
    )
