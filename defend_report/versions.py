"""The software that the server and its vehicles run, from a run folder's versions.json."""

from collections import Counter
from pathlib import Path

from pydantic import BaseModel, ValidationError

from server.store import StoreError


class Software(BaseModel):
    """What one end says that it runs. The first protocol sent no release."""

    release: str | None
    protocol: int

    def __str__(self) -> str:
        return self.release or f"protocol {self.protocol}"


class Versions(BaseModel):
    """Empty for a simulation."""

    server: Software | None = None
    vehicles: dict[str, Software] = {}

    @classmethod
    def of(cls, folder: Path) -> "Versions":
        path = folder / "versions.json"
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except ValidationError as error:
            raise StoreError(f"{path} is damaged: {error.errors()[0]['msg']}") from error

    @property
    def counts(self) -> dict[str, int]:
        """How many vehicles run each release, the most common first."""
        return dict(Counter(map(str, self.vehicles.values())).most_common())

    @property
    def refused(self) -> list[str]:
        """The vehicles that speak another protocol than the server."""
        protocol = self.server and self.server.protocol
        return sorted(tag for tag, each in self.vehicles.items() if each.protocol != protocol)
