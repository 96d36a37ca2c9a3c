"""Settings of a deployed server."""

import ipaddress
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from pki.address import Address, split_address
from road_task.settings import Names, Settings
from server.settings import RunSettings

RELEASES = "releases"


class GatewaySettings(Settings):
    """How the server meets vehicles, the PKI and Prometheus."""

    credentials: Path = Field(description="The folder that `defend pki server` wrote.")
    out: Path = Field(description="The run folder. A run that is already there is continued.")
    releases: Path | None = Field(
        None,
        description="Where released models are kept, across campaigns. Unset: `releases` in the "
        "credentials folder.",
    )
    listen: Address = Field("0.0.0.0:8443", description="The gateway's address, for vehicles.")
    metrics: Address = Field("127.0.0.1:9464", description="Where /metrics is served.")
    pki: Address | None = Field(None, description="The PKI. Unset: as the credentials say.")
    superlink: Address | None = Field(
        None,
        description="A flower-superlink that you run on loopback, where every local user can "
        "control it. Unset: one is started, out of their reach.",
    )
    rate: float = Field(100, ge=1, description="The most calls a second from one vehicle.")
    linger: float = Field(
        600, ge=0, description="Seconds to go on handing out the final model before exiting."
    )

    @model_validator(mode="after")
    def _check_superlink(self) -> Self:
        host = split_address(self.superlink)[0] if self.superlink else "localhost"
        if host != "localhost" and not (
            host[0].isdigit() and ipaddress.ip_address(host).is_loopback
        ):
            raise ValueError("superlink must be on 127.0.0.1: whoever reaches it controls the run")
        return self

    @property
    def release_folder(self) -> Path:
        """Where released models are kept."""
        return self.releases or self.credentials / RELEASES


class DeployedRunSettings(RunSettings):
    """A run on real vehicles."""

    task: Literal["friction", "material", "unevenness"] | None = Field(
        None, description="The RSCD task, which brings its classes and hazard order."
    )
    classes: Names = Field((), description="The model's classes. Unset: those of the images.")
    min_vehicles: int | None = Field(
        None,
        ge=2,
        description="A round waits until this many vehicles are online or excluded. "
        "Unset: half of per-round.",
    )
    wait: float = Field(
        30 * 86_400, ge=0, description="Seconds to wait for enough vehicles before the run stops."
    )


class ServerSettings(DeployedRunSettings, GatewaySettings):
    """All that `defend server` needs."""

    validation: Path = Field(description="The server's own labelled images, of every class.")
    test: Path | None = Field(
        None,
        description="Images of every class for the release gate alone. Unset: it uses the "
        "validation images.",
    )
