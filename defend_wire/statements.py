"""What vehicle and server sign. The `kind` keeps a signature from serving another purpose."""

import hashlib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Statement(_Frozen):
    """A vehicle's word: in this round it got this model, and sent this update."""

    kind: Literal["update"] = "update"
    campaign: str
    round: int
    model_sha256: Sha256
    update_sha256: Sha256


class File(_Frozen):
    """A file that the gateway hands out."""

    sha256: Sha256
    size: int = Field(ge=0, le=2**33)

    @classmethod
    def of(cls, path: Path) -> Self:
        """The hash and size of the file at `path`."""
        with path.open("rb") as file:
            return cls(sha256=hashlib.file_digest(file, "sha256").hexdigest(), size=file.tell())

    @classmethod
    def of_content(cls, content: bytes) -> Self:
        """The hash and size of `content`."""
        return cls(sha256=hashlib.sha256(content).hexdigest(), size=len(content))


class Release(_Frozen):
    """A decision that vehicles are to use a model."""

    model: File
    time: float
    """When it was made. A vehicle takes no release that is older than its own."""
    how: Literal["gate", "hand", "rollback"]
    baseline: Sha256 | None = None
    """The model with which the gate compared this one, if there was any."""


class Offer(_Frozen):
    """What a run folder offers to vehicles: the content of its offer.json."""

    release: Release | None = None
    held: str = ""
    """Why the gate holds back this campaign's model. `release` is then an earlier one."""


class Plan(_Frozen):
    """A server's word on what a campaign trains, and on the model that vehicles are to use."""

    kind: Literal["plan"] = "plan"
    campaign: str
    classes: tuple[str, ...]
    task: str | None
    training: dict[str, Any]
    """The values of the training settings."""
    backbone: File | None = None
    """The frozen weights, in head training."""
    finished: bool = False
    offer: Offer = Offer()
    packed: dict[Sha256, File] = {}
    """The compressed file to download in place of each file named above."""

    @model_validator(mode="before")
    @classmethod
    def _read_first_format(cls, values: Any) -> Any:
        """Plans that were signed before there were releases name just a final model."""
        if isinstance(values, dict) and values.get("model"):
            release = {"model": values["model"], "time": 0, "how": "gate"}
            return values | {"finished": True, "offer": {"release": release}}
        return values

    @property
    def model(self) -> File | None:
        """The model on offer."""
        return self.offer.release.model if self.offer.release else None

    @property
    def sha256(self) -> str:
        """A hash of the whole plan."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


class Part(_Frozen):
    """Asks for the part of a file that begins at `offset`. It is not signed."""

    sha256: Sha256
    offset: int = Field(ge=0, le=2**33)


class NewsQuery(_Frozen):
    """Asks for the caller's verdicts of the rounds after `since`. It is not signed."""

    since: int = Field(ge=0, le=2**32)


class Verdict(_Frozen):
    """What the server made of a vehicle's turn in a round."""

    round: int
    status: str
    reason: str


class News(_Frozen):
    """The answer to a `NewsQuery`. It is not signed."""

    round: int
    rounds: int
    verdicts: list[Verdict]
    plan_sha256: Sha256
    """Changes with the plan, so that a vehicle need not fetch the plan to see a change."""
