"""Settings of a vehicle."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from pki.address import Address
from road_task.settings import Settings


class AgentSettings(Settings):
    """Whom a vehicle talks to, and where it keeps its files."""

    credentials: Path = Field(
        description="The folder that `defend pki enroll` wrote. The vehicle keeps its keys there."
    )
    server: Address = Field(description="The server's gateway, as HOST:PORT.")
    pki: Address | None = Field(None, description="The PKI. Unset: as the credentials say.")
    out: Path | None = Field(
        None, description="The folder for released models. Unset: the credentials folder."
    )
    stay: bool = Field(
        False, description="Go on after a campaign: take later releases, and join the next one."
    )
    pause_file: Path | None = Field(
        None,
        description="While this file exists, the vehicle neither trains nor changes its model. "
        "Unset: `pause` in the credentials folder.",
    )
    wait: float | None = Field(
        None,
        ge=0,
        description="Seconds to keep trying while the server is away or the vehicle is revoked. "
        "Unset: no limit.",
    )
    agent_port: int | None = Field(
        None,
        ge=1,
        le=65535,
        description="For a flower-supernode that you run: the agent's port. Every user of the "
        "machine can then reach both ports.",
    )
    supernode_port: int | None = Field(
        None, ge=1, le=65535, description="For a flower-supernode that you run: its own port."
    )

    @model_validator(mode="after")
    def _check_ports(self) -> Self:
        if (self.agent_port is None) != (self.supernode_port is None):
            raise ValueError("give both agent-port and supernode-port, or neither")
        return self


class VehicleSettings(AgentSettings):
    """All that `defend vehicle` needs."""

    data: Path | None = Field(
        None, description="The vehicle's own labelled images. Unset: it only gets models."
    )
    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="Where to train; auto takes CUDA if there is one."
    )
