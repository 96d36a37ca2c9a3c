"""The RA's decisions, and the sealed copy of them from which a restored PKI recovers."""

import json
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from pki.errors import Reason, Refused

SERVER_PREFIX = "server:"
"""Marks the subject of a decision as a server. No vehicle's name has a colon."""
_SUBJECT_LENGTH, _REASON_LENGTH = 80, 200


class State(IntEnum):
    """What a decision leaves a vehicle in. The stores hold the numbers."""

    ADMITTED = 0
    REVOKED = 1
    RETIRED = 2

    def check(self) -> None:
        """Refuse a vehicle that is out."""
        if self != State.ADMITTED:
            words = "revoked" if self == State.REVOKED else "retired from the fleet"
            raise Refused(Reason.REVOKED, f"this vehicle is {words}")


class Decision(NamedTuple):
    """A revocation, retirement or reinstatement. Later ones have larger numbers."""

    number: int
    time: float
    subject: str
    """A vehicle's name, or `SERVER_PREFIX` and a server's."""
    state: State
    asked_by: str
    reason: str


def next_number(previous: int | None, now: float) -> int:
    """A number past `previous`. It follows the clock, so a restored backup repeats none."""
    return max((previous or 0) + 1, int(now * 1000))


def seal(decisions: Iterable[Decision], key: bytes) -> bytes:
    """Encrypt decisions. The same ones give the same bytes, so that a server can see a change."""
    # Padded and not compressed, so that the length tells a server nothing about a name.
    rows = [
        d._replace(subject=d.subject.ljust(_SUBJECT_LENGTH), reason=d.reason[:_REASON_LENGTH])
        for d in decisions
    ]
    return AESSIV(key).encrypt(json.dumps(rows).encode(), None)


def unseal(sealed: bytes, key: bytes) -> list[Decision]:
    """The decisions that `seal` was given."""
    try:
        rows = [Decision(*row) for row in json.loads(AESSIV(key).decrypt(sealed, None))]
    except InvalidTag:
        raise Refused(Reason.FORGED, "the decisions were not sealed by this RA") from None
    return [d._replace(subject=d.subject.rstrip(), state=State(d.state)) for d in rows]
