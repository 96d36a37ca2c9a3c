"""What the agent tells the processes that it starts."""

from pathlib import Path

from pydantic import BaseModel

from defend_wire.statements import Plan
from pki.messages import Campaign


class Assignment(BaseModel):
    """A campaign, and where its files and its SuperNode are."""

    credentials: Path
    campaign: Campaign
    plan: Plan
    backbone: Path | None
    supernode: str


class Check(BaseModel):
    """A new model to check."""

    new: Path
    current: Path | None
    """The model to compare with. Without one, the new model only has to run."""
    gated: bool
    """Whether the server has compared the new model with an earlier release."""
    data: Path | None = None
    task: str | None = None
