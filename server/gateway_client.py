"""The ServerApp's calls to the gateway, on a Unix socket.

Neither then has to poll the SuperLink, and the gateway knows which replies are wanted.
"""

from collections.abc import Callable
from pathlib import Path

import grpc
from pydantic import BaseModel

SERVICE = "defend.Rounds"


class Expectation(BaseModel):
    """The messages of a round, all of which are in the SuperLink. Between rounds there are none."""

    run: int
    messages: dict[int, str] = {}
    """The id of the message to each node."""
    max_bytes: int = 0
    """The most that a reply may hold."""
    seconds: float = 0
    """The longest time for which replies are taken."""


class TurnState(BaseModel):
    """How far a vehicle has got with its message."""

    answered: bool = False
    """Whether the SuperLink holds the whole reply."""
    failure: str = ""
    """Why the gateway has given up on the reply, if it has."""
    transfer_seconds: float = 0
    """The time that the vehicle has spent on moving the message and the reply."""


class GatewayClient:
    """The ServerApp's end."""

    def __init__(self, socket: Path) -> None:
        options = [
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 500),
        ]
        channel = grpc.insecure_channel(f"unix:{socket}", options)
        self._expect: Callable[..., bytes] = channel.unary_unary(f"/{SERVICE}/Expect")
        self._await: Callable[..., bytes] = channel.unary_unary(f"/{SERVICE}/Await")

    def expect(self, expectation: Expectation) -> None:
        """Replace the last round's messages."""
        self._expect(expectation.model_dump_json().encode(), wait_for_ready=True)

    def await_reply(self, message_id: str) -> TurnState:
        """Wait until the turn is answered or has failed, or for half a second."""
        return TurnState.model_validate_json(self._await(message_id.encode(), wait_for_ready=True))
