"""What a run recorded of one vehicle."""

from collections.abc import Mapping
from dataclasses import dataclass

from defend_strategy.interface import Status

STRIKES = (Status.STRUCK, Status.EXCLUDED)
KEPT_OUT = (Status.DROPPED, *STRIKES)
STANDINGS = ("excluded", "revoked", "reinstated", "struck", "retired", "clear")
"""From the worst to the best."""
OFTEN = 5
"""A vehicle is often left out after this many updates in a row, or most of at least this many."""


@dataclass(frozen=True)
class Turn:
    """A vehicle's verdict in one round."""

    round: int
    status: Status
    reason: str
    rating: float | None
    evidence: Mapping[str, float]
    rolled_back: bool
    """Whether the round's model was rejected, so that no update of the round got in."""

    @property
    def got_in(self) -> bool:
        return self.status == Status.ACCEPTED and not self.rolled_back


@dataclass(frozen=True)
class Vehicle:
    """All that a run recorded of one vehicle."""

    name: str
    turns: list[Turn]
    excluded: bool
    role: str | None
    """`attacker`, `idle attacker` (malicious, with no label to change) or `honest`, if known."""
    repairs: list[int]
    """The rounds in which its earlier updates were taken out of the model."""
    reinstated_after: list[int]
    """For each reinstatement, the rounds that had finished by then."""
    removed: str | None
    """`revoked` or `retired`, if that is the PKI's last word on it."""

    @property
    def rating(self) -> float | None:
        """The rating after its last rated turn."""
        return next((t.rating for t in reversed(self.turns) if t.rating is not None), None)

    def turns_with(self, *statuses: Status) -> list[Turn]:
        return [turn for turn in self.turns if turn.status in statuses]

    @property
    def standing(self) -> str:
        """One of `STANDINGS`."""
        if self.excluded:
            return "excluded"
        if self.removed:
            return self.removed
        if self.reinstated_after or self.turns_with(Status.EXCLUDED):
            return "reinstated"
        return "struck" if self.turns_with(Status.STRUCK) else "clear"

    @property
    def updates(self) -> list[Turn]:
        """The turns in which it sent an update."""
        return self.turns_with(Status.ACCEPTED, Status.INVALID, *KEPT_OUT)

    @property
    def left_out(self) -> int:
        """How many of its updates were dropped, struck or invalid."""
        return len(self.turns_with(Status.INVALID, *KEPT_OUT))

    @property
    def often_dropped(self) -> bool:
        """Whether it takes part in vain: it is not excluded, and yet its updates do not count."""
        # What led to an exclusion is forgiven with the reinstatement.
        since = max(self.reinstated_after, default=0)
        left_out = [turn.status != Status.ACCEPTED for turn in self.updates if turn.round > since]
        if self.excluded or self.removed or len(left_out) < OFTEN:
            return False
        return all(left_out[-OFTEN:]) or 2 * sum(left_out) > len(left_out)
