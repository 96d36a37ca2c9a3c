"""Settings and folders of the testbed."""

from pydantic import Field

from pki.address import Address
from testbed.settings import FleetSettings

PKI, SERVER, VEHICLES = PARTIES = ("pki", "server", "vehicles")
"""The folders, inside the run folder, of what would be other machines' credentials."""


class TestbedSettings(FleetSettings):
    """A fleet of real processes."""

    __test__ = False

    clients: int = Field(8, ge=2, le=1000, description="Vehicles, each of three processes.")
    pseudonym_lifetime: int = Field(10, ge=2, description="Seconds that a pseudonym lasts.")
    listen: Address | None = Field(None, description="The gateway's address. Unset: a free port.")
    metrics: Address | None = Field(None, description="Where /metrics is. Unset: a free port.")

    def fleet(self) -> FleetSettings:
        """The settings that a simulation of the same fleet has."""
        return FleetSettings(**self.model_dump(include=set(FleetSettings.model_fields)))


def vehicle_names(settings: FleetSettings) -> dict[str, str]:
    """The long-term identity of each client. A folder's name may be none that the PKI allows."""
    names = settings.client_names()
    if settings.partition == "folders":
        return {name: f"vehicle-{index}" for index, name in enumerate(names)}
    return {name: f"vehicle-{name.removeprefix('v')}" for name in names}
