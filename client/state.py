"""What a vehicle is doing, and what it has learnt from the server: its state.json."""

import time
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from defend_common.errors import InputError
from defend_wire.statements import Release, Verdict
from pki.files import write_private

NAME = "state.json"
LOCK = ".lock"
"""A running vehicle holds this file of its credentials folder."""
KEPT_VERDICTS = 100
Activity = Literal[
    "connecting", "waiting", "training", "no images", "cannot train", "finished", "paused"
]


class OwnVerdict(Verdict):
    """A verdict on this vehicle, in any campaign."""

    campaign: str


class Declined(BaseModel):
    """A release that failed the vehicle's check."""

    release: Release
    reason: str


class VehicleState(BaseModel):
    """The content of the file. No key and no model depends on it, so it may be lost."""

    format: Literal[1] = 1
    updated: float | None = None
    activity: Activity = "connecting"
    trouble: str = ""
    """Why it is waiting."""
    exclusion: str = ""
    """The server's reason, while the vehicle is revoked."""
    campaign: str = ""
    tag: str = ""
    round: int = 0
    rounds: int = 0
    held: str = ""
    """Why the server holds back the campaign's model."""
    images: dict[str, int] = {}
    set_aside: dict[str, int] = {}
    """The files of each class that the campaign lacks."""
    model_folder: Path | None = None
    declined: Declined | None = None
    verdicts: list[OwnVerdict] = []

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The state in a credentials folder."""
        if not (path := folder / NAME).exists():
            return cls()
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise InputError(f"{path} is damaged; the vehicle's next start replaces it") from None


class StateFile:
    """The running vehicle's state, which goes to the disk whenever it changes."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / NAME
        try:
            self.now = VehicleState.read(folder)
        except InputError:
            self.now = VehicleState()

    def update(self, **values: Any) -> bool:
        """Set fields. Returns whether any of them has changed."""
        if all(getattr(self.now, name) == value for name, value in values.items()):
            return False
        self.now = self.now.model_copy(update={**values, "updated": time.time()})
        write_private(self._path, self.now.model_dump_json(indent=2) + "\n")
        return True
